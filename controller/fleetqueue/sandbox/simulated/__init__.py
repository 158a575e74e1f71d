"""Simulated nodes, which run nothing."""
