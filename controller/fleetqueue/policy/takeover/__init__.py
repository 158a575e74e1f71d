"""Decisions for replacing Kueue on a live cluster."""
