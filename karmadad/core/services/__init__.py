"""Services across clusters: who provides and consumes, whose endpoints are used, and what a member is to hold."""
