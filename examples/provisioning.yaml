# For a cluster whose Cluster Autoscaler has provisioning requests enabled. A job that gets the
# flavor "h100-on-demand" starts only when all its nodes are there. See docs/provisioning.md.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ProvisioningRequestConfig
metadata:
  name: all-or-nothing
spec:
  provisioningClassName: best-effort-atomic-scale-up.autoscaling.x-k8s.io
  managedResources: [nvidia.com/gpu]
  retryStrategy: {backoffLimitCount: 5}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: AdmissionCheck
metadata:
  name: new-nodes
spec:
  controllerName: kueue.x-k8s.io/provisioning-request
  parameters: {apiGroup: kueue.x-k8s.io, kind: ProvisioningRequestConfig, name: all-or-nothing}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: h100-on-demand
spec:
  nodeLabels: {example.com/pool: h100-on-demand}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: on-demand
spec:
  namespaceSelector: {}
  admissionChecksStrategy:
    admissionChecks:
      - {name: new-nodes, onFlavors: [h100-on-demand]}
  resourceGroups:
    - coveredResources: [cpu, memory, nvidia.com/gpu]
      flavors:
        - name: h100-on-demand
          resources:
            - {name: cpu, nominalQuota: 768}
            - {name: memory, nominalQuota: 6Ti}
            - {name: nvidia.com/gpu, nominalQuota: 32}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: on-demand
  namespace: default
spec:
  clusterQueue: on-demand
---
apiVersion: batch/v1
kind: Job
metadata:
  name: on-new-nodes
  namespace: default
  labels:
    kueue.x-k8s.io/queue-name: on-demand
  annotations:
    provreq.kueue.x-k8s.io/ValidUntilSeconds: "3600"  # a parameter for the autoscaler
spec:
  parallelism: 2
  completions: 2
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "5"]
          resources:
            limits: {nvidia.com/gpu: 8}
