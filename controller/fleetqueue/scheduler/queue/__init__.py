"""The scheduling queue: which pending Workload is tried next."""
