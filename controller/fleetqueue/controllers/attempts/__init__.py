"""Gathers the evidence for each attempt's record, and keeps the ends of its logs."""
