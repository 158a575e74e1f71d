"""A short demonstration on a sandbox. All that it says is checked against the clusters."""
