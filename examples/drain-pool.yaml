# On a cluster with GPU nodes: upgrade a quarter of them at a time.
apiVersion: fleetqueue.io/v1alpha1
kind: DrainPool
metadata:
  name: gpu-nodes
spec:
  members: Nodes
  selector:
    matchLabels:
      example.com/accelerator: gpu
  maxUnavailable: 25%
  gracePeriod: 30m
---
# On a manager: upgrade one worker at a time.
apiVersion: fleetqueue.io/v1alpha1
kind: DrainPool
metadata:
  name: workers
spec:
  members: Clusters
  maxUnavailable: 1
  gracePeriod: 2h
