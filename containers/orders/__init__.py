"""The deployment of `orders`."""
