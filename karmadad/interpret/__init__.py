"""What a kind means: its replicas, status, health and dependencies."""
