# Needs AppWrapper's controller where it runs, and its CRD on a manager.
# In a fleet, the manager must be allowed to create each component on its workers.
apiVersion: workload.codeflare.dev/v1beta2
kind: AppWrapper
metadata:
  name: wrapped
  labels:
    kueue.x-k8s.io/queue-name: training
spec:
  components:
    - template:
        apiVersion: batch/v1
        kind: Job
        metadata: {name: wrapped}
        spec:
          parallelism: 2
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
