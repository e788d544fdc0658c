"""Serves a graph of an existing LangGraph project, as its langgraph.json describes it."""

from graphnest.app.projects.service import project_module

__all__ = ["project_module"]
