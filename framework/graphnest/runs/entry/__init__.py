"""From a request to a run in its thread's queue."""
