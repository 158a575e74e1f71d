"""Talking to one API server: client, caches, work queue and lease."""
