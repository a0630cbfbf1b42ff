"""The work of the commands that are not reports. It is imported only to run, not to print help."""
