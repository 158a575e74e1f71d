"""A short story on a sandbox, in which every claim is checked against the clusters."""
