# Two teams share 8 GPUs. Each owns some, borrows what is idle, and takes its own back on demand.
#
#   company            2 spare GPUs for anyone
#   ├── research       a department, which lends at most 2 to the rest
#   │   └── vision     owns 4
#   └── serving        owns 2, and borrows at most 2
#
# Label a job in either namespace with `kueue.x-k8s.io/queue-name: gpus`. On a manager, add the
# MultiKueue check to both ClusterQueues, and these quotas hold for the whole fleet.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: shared-gpus
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: Cohort
metadata:
  name: company
spec:
  resourceGroups:
    - coveredResources: [nvidia.com/gpu]
      flavors:
        - name: shared-gpus
          resources:
            - {name: nvidia.com/gpu, nominalQuota: 2}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: Cohort
metadata:
  name: research
spec:
  parentName: company
  resourceGroups:
    - coveredResources: [nvidia.com/gpu]
      flavors:
        - name: shared-gpus
          resources:
            - {name: nvidia.com/gpu, nominalQuota: 0, lendingLimit: 2}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: vision
spec:
  cohortName: research
  namespaceSelector:
    matchLabels: {kubernetes.io/metadata.name: vision}
  preemption:
    reclaimWithinCohort: Any
    withinClusterQueue: LowerPriority
  resourceGroups:
    - coveredResources: [nvidia.com/gpu, cpu, memory]
      flavors:
        - name: shared-gpus
          resources:
            - {name: nvidia.com/gpu, nominalQuota: 4}
            - {name: cpu, nominalQuota: 64}
            - {name: memory, nominalQuota: 256Gi}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: serving
spec:
  cohortName: company
  namespaceSelector:
    matchLabels: {kubernetes.io/metadata.name: serving}
  preemption:
    reclaimWithinCohort: Any
    withinClusterQueue: LowerPriority
  resourceGroups:
    - coveredResources: [nvidia.com/gpu, cpu, memory]
      flavors:
        - name: shared-gpus
          resources:
            - {name: nvidia.com/gpu, nominalQuota: 2, borrowingLimit: 2}
            - {name: cpu, nominalQuota: 32}
            - {name: memory, nominalQuota: 128Gi}
---
apiVersion: v1
kind: Namespace
metadata:
  name: vision
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: gpus
  namespace: vision
spec:
  clusterQueue: vision
---
apiVersion: v1
kind: Namespace
metadata:
  name: serving
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: gpus
  namespace: serving
spec:
  clusterQueue: serving
