"""Interpreter webhooks: servers that answer a ResourceInterpreterContext over TLS."""
