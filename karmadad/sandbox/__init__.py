"""Real control planes on this machine."""
