# Needs Kubeflow's training operator where it runs, and its CRD on a manager.
apiVersion: kubeflow.org/v1
kind: PaddleJob
metadata:
  name: paddle
  labels:
    kueue.x-k8s.io/queue-name: training
spec:
  paddleReplicaSpecs:
    Master:
      replicas: 1
      restartPolicy: Never
      template:
        spec:
          containers:
            - name: paddle
              image: busybox:1.37
              command: [sleep, "5"]
              resources:
                requests: {cpu: "1", memory: 1Gi}
    Worker:
      replicas: 2
      restartPolicy: Never
      template:
        spec:
          containers:
            - name: paddle
              image: busybox:1.37
              command: [sleep, "5"]
              resources:
                requests: {cpu: "1", memory: 1Gi}
                limits: {nvidia.com/gpu: "1"}
