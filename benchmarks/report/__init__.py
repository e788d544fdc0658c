"""Turns results into tables and a chart."""
