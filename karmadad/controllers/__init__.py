"""One reconciler per concern on the host. Each reads caches, calls core and writes."""
