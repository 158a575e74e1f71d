"""ClusterQueues, LocalQueues and Cohorts: their configuration, quota and status."""
