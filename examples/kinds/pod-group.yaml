# Three pods that are admitted together, and run on one cluster.
# Without retriable-in-group, the group keeps its quota until a failed pod is replaced.
apiVersion: v1
kind: Pod
metadata:
  name: gang-driver
  labels:
    kueue.x-k8s.io/queue-name: training
    kueue.x-k8s.io/pod-group-name: gang
  annotations:
    kueue.x-k8s.io/pod-group-total-count: "3"
    kueue.x-k8s.io/retriable-in-group: "false"
spec:
  restartPolicy: Never
  containers:
    - name: main
      image: busybox:1.37
      command: [sleep, "5"]
      resources:
        requests: {cpu: "1", memory: 1Gi}
---
apiVersion: v1
kind: Pod
metadata:
  name: gang-0
  labels:
    kueue.x-k8s.io/queue-name: training
    kueue.x-k8s.io/pod-group-name: gang
  annotations:
    kueue.x-k8s.io/pod-group-total-count: "3"
    kueue.x-k8s.io/retriable-in-group: "false"
spec:
  restartPolicy: Never
  containers:
    - name: main
      image: busybox:1.37
      command: [sleep, "5"]
      resources:
        requests: {cpu: "1", memory: 1Gi}
        limits: {nvidia.com/gpu: "1"}
---
apiVersion: v1
kind: Pod
metadata:
  name: gang-1
  labels:
    kueue.x-k8s.io/queue-name: training
    kueue.x-k8s.io/pod-group-name: gang
  annotations:
    kueue.x-k8s.io/pod-group-total-count: "3"
    kueue.x-k8s.io/retriable-in-group: "false"
spec:
  restartPolicy: Never
  containers:
    - name: main
      image: busybox:1.37
      command: [sleep, "5"]
      resources:
        requests: {cpu: "1", memory: 1Gi}
        limits: {nvidia.com/gpu: "1"}
