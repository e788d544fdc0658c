"""A thread as an append-only log of frames: a short tail in the thread's document, the rest in immutable pages."""
