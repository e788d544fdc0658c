"""The routes by which people act on runs: approvals and buttons."""
