"""Searching a scope, through a copy of its vectors and fields that each process keeps."""
