"""Thin loops: each reads caches, asks `policy`, and writes."""
