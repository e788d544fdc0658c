"""The steps that the versions wire into graphs."""
