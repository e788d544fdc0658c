"""`/reasoners` and `/discovery`."""
