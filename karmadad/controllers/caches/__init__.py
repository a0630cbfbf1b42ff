"""What the host holds, cached and indexed for the questions that the controllers ask."""
