"""`/store`: LangGraph's store API."""
