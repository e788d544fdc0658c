"""`/console`: static files that use the service's public API from the browser."""
