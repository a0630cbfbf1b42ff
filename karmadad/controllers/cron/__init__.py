"""CronFederatedHPAs."""
