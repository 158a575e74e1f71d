"""Thin controllers: each reads caches, asks for a decision, and writes."""
