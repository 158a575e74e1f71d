# "train" takes no GPU until "prepare" has succeeded, even though that is then deleted at once.
apiVersion: batch/v1
kind: Job
metadata:
  name: prepare
  labels:
    kueue.x-k8s.io/queue-name: training
spec:
  ttlSecondsAfterFinished: 0
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: prepare
          image: busybox:1.37
          command: [sleep, "2"]
          resources:
            limits: {nvidia.com/gpu: "1"}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
  labels:
    kueue.x-k8s.io/queue-name: training
  annotations:
    fleetqueue.io/after: prepare
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: train
          image: busybox:1.37
          command: [sleep, "1"]
          resources:
            limits: {nvidia.com/gpu: "2"}
