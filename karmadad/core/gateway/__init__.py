"""What the gateway decides, with no I/O."""
