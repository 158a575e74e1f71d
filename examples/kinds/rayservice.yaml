# A RayService holds its quota until it is deleted.
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: chat
  labels:
    kueue.x-k8s.io/queue-name: training
spec:
  serveConfigV2: |
    applications:
      - name: chat
        import_path: chat:app
  rayClusterConfig:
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
