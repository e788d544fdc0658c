"""Dependency-injected microservices for LangGraph agents."""
