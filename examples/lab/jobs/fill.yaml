# Two jobs that fill the lab's A100s. vision takes 16, of which it borrows 8; speech takes its own 8.
apiVersion: batch/v1
kind: Job
metadata:
  name: sweep
  namespace: vision
  labels:
    kueue.x-k8s.io/queue-name: gpus
spec:
  parallelism: 2
  completions: 2
  template:
    spec:
      restartPolicy: Never
      nodeSelector: {gpu: a100}
      containers:
        - name: main
          image: busybox:1.37
          command: [sleep, "3600"]
          resources:
            requests: {cpu: "8", memory: 32Gi}
            limits: {nvidia.com/gpu: "8"}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: asr
  namespace: speech
  labels:
    kueue.x-k8s.io/queue-name: gpus
spec:
  parallelism: 1
  completions: 1
  template:
    spec:
      restartPolicy: Never
      nodeSelector: {gpu: a100}
      containers:
        - name: main
          image: busybox:1.37
          command: [sleep, "3600"]
          resources:
            requests: {cpu: "8", memory: 32Gi}
            limits: {nvidia.com/gpu: "8"}
