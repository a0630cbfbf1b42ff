"""How many replicas a load calls for."""
