"""Answers lists and watches from memory, as an API server does."""
