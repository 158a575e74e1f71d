# This job takes no quota, and holds up no other, until whoever prepares its data opens the gate:
#   kubectl annotate job gated kueue.x-k8s.io/admission-gated-by-
apiVersion: batch/v1
kind: Job
metadata:
  name: gated
  namespace: default
  labels:
    kueue.x-k8s.io/queue-name: training
  annotations:
    kueue.x-k8s.io/admission-gated-by: example.com/data-ready
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox:1.37
          command: [sleep, "5"]
          resources:
            limits: {nvidia.com/gpu: "1"}
