"""The gateway: a listener that speaks the Kubernetes API for the whole fleet."""
