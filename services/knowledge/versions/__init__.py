"""One builder for each version. A thread keeps the one that it started on."""
