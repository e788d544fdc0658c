"""What requests may hold, and what each means to the engine."""
