"""LangGraph API."""
