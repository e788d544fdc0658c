"""For each deployed service, the container that binds its infrastructure, and its entry point."""
