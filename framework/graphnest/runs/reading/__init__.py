"""Following runs and reading threads, from any replica."""
