"""What the commands share: reaching the fleet, naming objects and printing."""
