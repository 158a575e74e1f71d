# Four pods that should share a rack. Ranks 0 and 1 get one node, and ranks 2 and 3 the next.
apiVersion: batch/v1
kind: Job
metadata:
  generateName: ring-
  labels:
    kueue.x-k8s.io/queue-name: training
spec:
  completionMode: Indexed
  parallelism: 4
  completions: 4
  template:
    metadata:
      annotations:
        kueue.x-k8s.io/podset-preferred-topology: rack
    spec:
      restartPolicy: Never
      containers:
        - name: train
          image: busybox:1.37
          command: [sleep, "300"]
          resources:
            limits: {nvidia.com/gpu: "4"}
