"""How a checkpointer finds the right thread of the right owner, inside a run and outside one."""
