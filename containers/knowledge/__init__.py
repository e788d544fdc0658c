"""The deployment of `knowledge`."""
