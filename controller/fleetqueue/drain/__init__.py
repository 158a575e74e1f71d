"""Emptying nodes and worker clusters for maintenance, within a budget. Start at `machine`."""
