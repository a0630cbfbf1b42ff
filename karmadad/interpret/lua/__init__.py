"""Lua customizations. Scripts come from the host and are not trusted, so they run in a worker process."""
