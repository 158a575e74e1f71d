"""The Workload: reading it, making it from a job, and the transitions of its status."""
