"""What a cluster's GPUs are doing, and why the free ones are idle. It names no job or team."""
