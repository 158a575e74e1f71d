# Needs AppWrapper's controller where it runs, and its CRD on a manager.
# The ConfigMap goes to the worker together with the Job.
apiVersion: workload.codeflare.dev/v1beta2
kind: AppWrapper
metadata:
  name: wrapped
  labels:
    kueue.x-k8s.io/queue-name: training
spec:
  components:
    - template:
        apiVersion: v1
        kind: ConfigMap
        metadata: {name: wrapped}
        data: {epochs: "3"}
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
