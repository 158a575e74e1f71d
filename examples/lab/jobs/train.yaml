# A training job on all 16 of the lab's H100s.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
  labels:
    kueue.x-k8s.io/queue-name: gpus
spec:
  parallelism: 2
  completions: 2
  template:
    spec:
      restartPolicy: Never
      nodeSelector: {gpu: h100}
      containers:
        - name: main
          image: busybox:1.37
          command: [sh, -c, "echo epoch 1 loss 0.52; sleep 3600"]
          resources:
            requests: {cpu: "8", memory: 32Gi}
            limits: {nvidia.com/gpu: "8"}
