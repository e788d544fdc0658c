"""Real servers and small helpers that tests, benchmarks and scripts share."""
