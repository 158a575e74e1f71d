# Needs KubeRay where it runs, and its CRD on a manager.
# The pod that submits the entrypoint takes quota too.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: tune
  labels:
    kueue.x-k8s.io/queue-name: training
spec:
  entrypoint: python -c "import ray; ray.init(); print(ray.cluster_resources())"
  shutdownAfterJobFinishes: true
  rayClusterSpec:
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
