"""What every controller is built from: queues, caches, events, metrics and logs."""
