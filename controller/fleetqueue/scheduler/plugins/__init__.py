"""The rules of scheduling, one in each file."""
