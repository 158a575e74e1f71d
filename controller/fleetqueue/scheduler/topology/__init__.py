"""Topology-aware scheduling: which flavors suit a request, and to which nodes its pods go."""
