"""The fleet view and Kueue's visibility API."""
