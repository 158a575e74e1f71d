# Each group, of a leader and two workers, is admitted by itself.
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata:
  name: llm
  labels:
    kueue.x-k8s.io/queue-name: training
spec:
  replicas: 2
  leaderWorkerTemplate:
    size: 3
    leaderTemplate:
      spec:
        terminationGracePeriodSeconds: 2
        containers:
          - name: main
            image: busybox:1.37
            command: [sh, -c, "echo leading; sleep 86400"]
            resources:
              requests: {cpu: "1", memory: 1Gi}
    workerTemplate:
      spec:
        terminationGracePeriodSeconds: 2
        containers:
          - name: main
            image: busybox:1.37
            command: [sleep, "86400"]
            resources:
              requests: {cpu: "1", memory: 1Gi}
              limits: {nvidia.com/gpu: "1"}
