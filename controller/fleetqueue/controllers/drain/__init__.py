"""Drains this cluster's nodes and this manager's workers."""
