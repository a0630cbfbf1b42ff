"""What end-to-end tests and benchmarks stand on. docs/testing.md is the guide."""
