"""The kinds of job that can be queued. Start at `interface`."""
