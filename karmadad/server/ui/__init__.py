"""`karmadad ui`: a live web page of the fleet. It shows what `query` reads, and calls `actions`."""
