# A job of higher priority may preempt, but not a job that was admitted less than 30 minutes ago.
# On a manager, add the MultiKueue check to the ClusterQueue.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata: {name: shared-gpus}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: preemptible
  annotations:
    fleetqueue.io/min-run-time: 30m
spec:
  namespaceSelector: {}
  preemption: {withinClusterQueue: LowerPriority}
  resourceGroups:
    - coveredResources: [nvidia.com/gpu]
      flavors:
        - name: shared-gpus
          resources:
            - {name: nvidia.com/gpu, nominalQuota: 4}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: preemptible, namespace: default}
spec: {clusterQueue: preemptible}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: fine-tune
  namespace: default
  labels:
    kueue.x-k8s.io/queue-name: preemptible
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox:1.37
          command: [sleep, "60"]
          resources:
            limits: {nvidia.com/gpu: 1}
