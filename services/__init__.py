"""Example services: `support` talks to customers, and uses `orders` and `knowledge`."""
