"""The same service, written for each contestant. Each file runs in a process of its own."""
