"""FederatedResourceQuotas: the book that the planner asks for room, and the controller of the objects."""
