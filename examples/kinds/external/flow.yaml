# Flow stands for your own kind. Its controller makes a Workload that the Flow owns, and leaves a
# Flow alone if it has this managedBy. On the worker, the Flow has none.
apiVersion: example.com/v1
kind: Flow
metadata:
  name: nightly
  namespace: default
  labels:
    kueue.x-k8s.io/queue-name: training
spec:
  managedBy: kueue.x-k8s.io/multikueue
  steps: 3
