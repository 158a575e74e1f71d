# Ray's autoscaler adds workers as far as the queue has quota for them.
# Needs KubeRay where it runs, and its CRD on a manager.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: autoscaled
  labels:
    kueue.x-k8s.io/queue-name: training
  annotations:
    kueue.x-k8s.io/elastic-job: "true"
spec:
  enableInTreeAutoscaling: true
  headGroupSpec:
    rayStartParams: {}
    template:
      spec:
        containers:
          - name: head
            image: rayproject/ray:2.46.0
            resources:
              requests: {cpu: "1", memory: 2Gi}
  workerGroupSpecs:
    - groupName: trainers
      replicas: 1
      minReplicas: 0
      maxReplicas: 4 # keep it within the quota: an evicted cluster waits for the size it had asked for
      rayStartParams: {}
      template:
        spec:
          containers:
            - name: worker
              image: rayproject/ray:2.46.0
              resources:
                requests: {cpu: "1", memory: 2Gi}
                limits: {nvidia.com/gpu: "1"}
