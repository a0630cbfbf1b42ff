"""A package, so that the fleet of these tests can end with the last of them."""
