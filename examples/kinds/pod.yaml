# A scheduling gate holds it until it is admitted.
apiVersion: v1
kind: Pod
metadata:
  name: single
  labels:
    kueue.x-k8s.io/queue-name: training
spec:
  restartPolicy: Never
  containers:
    - name: train
      image: busybox:1.37
      command: [sleep, "5"]
      resources:
        requests: {cpu: "1", memory: 1Gi}
        limits: {nvidia.com/gpu: "1"}
