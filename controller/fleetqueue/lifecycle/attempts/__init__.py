"""Keeps the record of a Workload's attempts, within the writes that are made anyway."""
