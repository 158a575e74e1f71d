# What job.yaml needs on each worker that may run it.

# Gives each pod the DNS name POD.distributed.
apiVersion: v1
kind: Service
metadata:
  name: distributed
spec:
  clusterIP: None
  selector:
    batch.kubernetes.io/job-name: distributed
---
# The job may resume on another worker, so all of them must see the same files. On real clusters,
# claim your shared file system instead. In the sandbox, every real node has the same /mnt/shared.
apiVersion: v1
kind: PersistentVolume
metadata:
  name: checkpoints
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteMany]
  hostPath: {path: /mnt/shared/checkpoints, type: DirectoryOrCreate}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: checkpoints
spec:
  volumeName: checkpoints
  storageClassName: ""
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 1Gi}
