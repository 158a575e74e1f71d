# Needs Kubeflow's MPI operator where it runs, and its CRD on a manager.
apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata:
  name: mpi
  labels:
    kueue.x-k8s.io/queue-name: training
spec:
  mpiReplicaSpecs:
    Launcher:
      replicas: 1
      restartPolicy: Never
      template:
        spec:
          containers:
            - name: mpi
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
            - name: mpi
              image: busybox:1.37
              command: [sleep, infinity]
              resources:
                requests: {cpu: "1", memory: 1Gi}
                limits: {nvidia.com/gpu: "1"}
