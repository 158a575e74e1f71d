"""The next step for one Workload and its job. Start at `reconcile`."""
