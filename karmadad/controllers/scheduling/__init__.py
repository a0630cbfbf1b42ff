"""The controllers that place workloads, and those that ask for one to be placed again."""
