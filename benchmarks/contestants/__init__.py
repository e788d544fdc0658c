"""Starts, watches and stops what is measured."""
