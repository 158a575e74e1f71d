# For a cluster that has MIG devices and mig-config.yaml. The job is charged one partition's memory.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata: {name: mig}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: partitions}
spec:
  namespaceSelector: {}
  resourceGroups:
    - coveredResources: [gpu.memory] # the mapping's name
      flavors:
        - name: mig
          resources: [{name: gpu.memory, nominalQuota: 320Gi}]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: partitions, namespace: default}
spec: {clusterQueue: partitions}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: small-partition, namespace: default}
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: mig.nvidia.com
            selectors:
              - cel: {expression: "device.attributes['gpu.nvidia.com'].profile == '1g.10gb'"}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: partition
  namespace: default
  labels:
    kueue.x-k8s.io/queue-name: partitions
spec:
  template:
    spec:
      restartPolicy: Never
      resourceClaims:
        - {name: gpu, resourceClaimTemplateName: small-partition}
      containers:
        - name: main
          image: busybox
          command: [sleep, "20"]
          resources:
            claims: [{name: gpu}]
