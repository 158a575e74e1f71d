"""Decides which Workloads get quota, on which worker, and whom they preempt."""
