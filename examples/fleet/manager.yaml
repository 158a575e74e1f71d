# A manager with one worker. For each further worker, add a MultiKueueCluster, list it in the
# MultiKueueConfig, and raise the quota. The sandbox does just that.

# How to reach a worker. The Secret is in the operator's namespace, and its kubeconfig must hold
# its credentials inline:
#   kubectl -n kueue-system create secret generic worker-1-kubeconfig --from-file=kubeconfig=FILE
apiVersion: kueue.x-k8s.io/v1beta2
kind: MultiKueueCluster
metadata:
  name: worker-1
spec:
  clusterSource:
    kubeConfig:
      locationType: Secret
      location: worker-1-kubeconfig
---
# The workers that jobs may be sent to.
apiVersion: kueue.x-k8s.io/v1beta2
kind: MultiKueueConfig
metadata:
  name: fleet
spec:
  clusters: [worker-1]
---
# A ClusterQueue with this check runs its jobs on those workers.
apiVersion: kueue.x-k8s.io/v1beta2
kind: AdmissionCheck
metadata:
  name: fleet
spec:
  controllerName: kueue.x-k8s.io/multikueue
  parameters:
    apiGroup: kueue.x-k8s.io
    kind: MultiKueueConfig
    name: fleet
---
# No node labels here: each worker's own flavor chooses the nodes.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: gpu
---
# How much may run across the fleet at once: the sum of the workers' quotas.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: gpus
spec:
  namespaceSelector: {} # every namespace
  preemption:
    withinClusterQueue: LowerPriority
  admissionChecksStrategy:
    admissionChecks:
      - name: fleet
  resourceGroups:
    - coveredResources: [cpu, memory, nvidia.com/gpu]
      flavors:
        - name: gpu
          resources:
            - {name: cpu, nominalQuota: 64}
            - {name: memory, nominalQuota: 512Gi}
            - {name: nvidia.com/gpu, nominalQuota: 8}
---
# Jobs name this queue in the label kueue.x-k8s.io/queue-name.
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: training
  namespace: default
spec:
  clusterQueue: gpus
---
# Jobs name this class in the label kueue.x-k8s.io/priority-class.
apiVersion: kueue.x-k8s.io/v1beta2
kind: WorkloadPriorityClass
metadata:
  name: urgent
value: 1000
description: Goes ahead of jobs that have no priority class.
