"""Everything about one member cluster: health, capacity and the executor."""
