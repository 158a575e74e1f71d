"""Replacing Kueue on a live cluster, as an administrator: look, plan, then act."""
