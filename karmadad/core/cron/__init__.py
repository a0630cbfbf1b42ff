"""CronFederatedHPAs: when a rule is due, and what a firing sets."""
