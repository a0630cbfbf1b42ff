"""The accounts of registered agents, and their credentials."""
