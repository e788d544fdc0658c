"""The deployment of `support`."""
