"""Admission and conversion webhooks, and their certificates."""
