# An ordinary Job. The label is all that fleetqueue needs.
apiVersion: batch/v1
kind: Job
metadata:
  generateName: train-
  labels:
    kueue.x-k8s.io/queue-name: training
spec:
  parallelism: 2
  completions: 2
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: train
          image: busybox:1.37
          command: [sleep, "5"]
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {nvidia.com/gpu: "2"}
