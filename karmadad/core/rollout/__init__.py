"""Staged rollouts: which revision each cluster is to run, and when that moves on."""
