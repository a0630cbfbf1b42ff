"""Built-in rules for the kinds that Kubernetes itself serves."""
