"""Karmada's multi-cluster propagation in one process."""
