"""Turns on many threads while replicas and the database fail, and the check of what was stored."""
