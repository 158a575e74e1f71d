# Apply training-runtime.yaml first. In a fleet, the manager and the workers all need it.
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata:
  name: finetune
  labels:
    kueue.x-k8s.io/queue-name: training
spec:
  runtimeRef:
    name: example
  trainer:
    image: busybox:1.37
    command: [sh, -c, "echo training; sleep 5"]
    numNodes: 2
    resourcesPerNode:
      requests: {cpu: "1", memory: 1Gi}
      limits: {nvidia.com/gpu: "1"}
