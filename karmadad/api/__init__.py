"""Karmada's kinds as typed models, with their names, labels and conditions."""
