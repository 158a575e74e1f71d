# Two groups share one ClusterQueue, and the one that has used less lately goes first. It needs this
# in the operator's configuration:
#
#   admissionFairSharing:
#     usageHalfLifeTime: 168h
#     resourceWeights: {cpu: 0, memory: 0}
#
# On a manager, add the MultiKueue check to the ClusterQueue, and use on all workers counts.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata: {name: lab-gpus}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: lab}
spec:
  namespaceSelector: {}
  admissionScope: {admissionMode: UsageBasedAdmissionFairSharing}
  resourceGroups:
    - coveredResources: [cpu, memory, nvidia.com/gpu]
      flavors:
        - name: lab-gpus
          resources:
            - {name: cpu, nominalQuota: 64}
            - {name: memory, nominalQuota: 512Gi}
            - {name: nvidia.com/gpu, nominalQuota: 8}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: students, namespace: default}
spec: {clusterQueue: lab}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: staff, namespace: default}
spec:
  clusterQueue: lab
  fairSharing: {weight: 2} # over time, twice as much as the students
