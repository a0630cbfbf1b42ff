"""Where a template goes and how many replicas each cluster gets, as pure functions of cached data."""
