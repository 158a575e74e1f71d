# A JobSet is queued as a whole, and all of its Jobs run on one worker.
# The manager needs JobSet's CRD, and the workers its controller too. The sandbox has neither.
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  generateName: distributed-
  labels:
    kueue.x-k8s.io/queue-name: training
spec:
  replicatedJobs:
    - name: coordinator
      replicas: 1
      template:
        spec:
          parallelism: 1
          completions: 1
          template:
            spec:
              restartPolicy: Never
              containers:
                - name: coordinate
                  image: busybox:1.37
                  command: [sleep, "5"]
                  resources:
                    requests: {cpu: "1", memory: 1Gi}
    - name: trainers
      replicas: 2
      template:
        spec:
          parallelism: 2
          completions: 2
          template:
            spec:
              restartPolicy: Never
              containers:
                - name: train
                  image: busybox:1.37
                  command: [sleep, "5"]
                  resources:
                    requests: {cpu: "1", memory: 1Gi}
                    limits: {nvidia.com/gpu: "1"}
