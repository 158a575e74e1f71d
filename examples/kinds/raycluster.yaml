# Needs KubeRay where it runs, and its CRD on a manager.
# It holds its quota until it is deleted.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: ray
  labels:
    kueue.x-k8s.io/queue-name: training
spec:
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
      replicas: 2
      rayStartParams: {}
      template:
        spec:
          containers:
            - name: worker
              image: rayproject/ray:2.46.0
              resources:
                requests: {cpu: "1", memory: 2Gi}
                limits: {nvidia.com/gpu: "1"}
