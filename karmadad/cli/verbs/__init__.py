"""What the commands that follow kubectl and karmadactl do. They are imported only to run, not to print help."""
