import pytest

on_one_database = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
"""For a test of what happens inside a process, which no database has a part in."""
