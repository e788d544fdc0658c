"""`/generate` and `/stream`: one turn of a conversation."""
