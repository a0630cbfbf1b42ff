"""The reports on a fleet: what they read, and what they make of it. They change nothing."""
