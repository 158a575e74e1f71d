# A Job that can be resized while it runs:
#   kubectl patch job sweep --patch '{"spec": {"parallelism": 4}}'
apiVersion: batch/v1
kind: Job
metadata:
  name: sweep
  labels:
    kueue.x-k8s.io/queue-name: training
  annotations:
    kueue.x-k8s.io/elastic-job: "true"
spec:
  parallelism: 2
  completions: 100
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: trial
          image: busybox:1.37
          command: [sleep, "60"]
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {nvidia.com/gpu: "1"}
