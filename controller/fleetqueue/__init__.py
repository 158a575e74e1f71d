"""A multi-cluster batch queue for Kubernetes. The modules are not a public API."""
