"""`karmadad run --dry-run`: the real controllers, over clients that read from the servers and write to memory."""
