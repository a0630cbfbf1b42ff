"""Moves workloads off members that are lost or tainted, and off those where they stay unhealthy."""
