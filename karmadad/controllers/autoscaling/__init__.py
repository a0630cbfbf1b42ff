"""FederatedHPAs: reading the members' load, in the daemon and in agents, and scaling templates by it."""
