# Jobs start in order. A later one passes only if its time limit shows that it will not delay the first.
# On a manager, add the MultiKueue check to the ClusterQueue.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata: {name: shared-gpus}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: in-order
  annotations:
    fleetqueue.io/backfill: "true"
spec:
  namespaceSelector: {}
  queueingStrategy: StrictFIFO
  resourceGroups:
    - coveredResources: [nvidia.com/gpu]
      flavors:
        - name: shared-gpus
          resources:
            - {name: nvidia.com/gpu, nominalQuota: 4}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: in-order, namespace: default}
spec: {clusterQueue: in-order}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: quick-check
  namespace: default
  labels:
    kueue.x-k8s.io/queue-name: in-order
    kueue.x-k8s.io/max-exec-time-seconds: "600"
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
