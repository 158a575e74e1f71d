# All its pods are admitted together, and run on one cluster.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: shards
  labels:
    kueue.x-k8s.io/queue-name: training
spec:
  replicas: 2
  selector:
    matchLabels: {app: shards}
  template:
    metadata:
      labels: {app: shards}
    spec:
      terminationGracePeriodSeconds: 2
      containers:
        - name: main
          image: busybox:1.37
          command: [sh, -c, "echo serving; sleep 86400"]
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {nvidia.com/gpu: "1"}
