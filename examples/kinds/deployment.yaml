# Each pod is queued by itself, so a Deployment can run with fewer pods than it asks for.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: embed
  labels:
    kueue.x-k8s.io/queue-name: training
spec:
  replicas: 2
  selector:
    matchLabels: {app: embed}
  template:
    metadata:
      labels: {app: embed}
    spec:
      terminationGracePeriodSeconds: 2
      containers:
        - name: main
          image: busybox:1.37
          command: [sh, -c, "echo serving; sleep 86400"]
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {nvidia.com/gpu: "1"}
