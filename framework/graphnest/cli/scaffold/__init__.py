"""Writes a new project, and the next version of an existing one."""
