"""A run's events as the frames that LangGraph's clients read."""
