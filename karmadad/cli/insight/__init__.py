"""What the commands that explain and steer a fleet read, and what they make of it."""
