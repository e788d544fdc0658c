"""Answers from a folder of documents, with citations. It needs no chat model."""
