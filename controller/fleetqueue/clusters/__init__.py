"""The clusters that the operator works on: their caches and, for workers, the connection."""
