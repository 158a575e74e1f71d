# A job of the kind that values.yaml describes.
apiVersion: example.com/v1
kind: Simulation
metadata:
  name: weather
  labels:
    kueue.x-k8s.io/queue-name: training
spec:
  solver:
    ranks: 2
    template:
      spec:
        restartPolicy: Never
        containers:
          - name: solve
            image: busybox:1.37
            command: [sleep, "5"]
            resources:
              requests: {cpu: "1", memory: 1Gi}
              limits: {nvidia.com/gpu: "1"}
