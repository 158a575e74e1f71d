# What the manager may do on a worker. Apply this to every worker.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fleetqueue-manager
rules:
  # Send copies of Workloads and jobs, follow them, and remove them.
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads]
    verbs: [create, delete, get, list, watch, update, patch]
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads/status]
    verbs: [get, patch, update]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, delete, get, list, watch, update, patch]  # the last two resize elastic jobs
  - apiGroups: [jobset.x-k8s.io]
    resources: [jobsets]
    verbs: [create, delete, get, list, watch]
  - apiGroups: [kubeflow.org]
    resources: [jaxjobs, mpijobs, paddlejobs, pytorchjobs, tfjobs, xgboostjobs]
    verbs: [create, delete, get, list, watch]
  - apiGroups: [trainer.kubeflow.org]
    resources: [trainjobs]
    verbs: [create, delete, get, list, watch]
  - apiGroups: [ray.io]
    resources: [rayclusters, rayjobs, rayservices]
    verbs: [create, delete, get, list, watch, update, patch]
  - apiGroups: [workload.codeflare.dev]
    resources: [appwrappers]
    verbs: [create, delete, get, list, watch]
  # Send the headless Service through which a job's pods find each other.
  - apiGroups: [""]
    resources: [services]
    verbs: [get, create, update]
  # Only for AppWrappers, which may hold only what their sender could create. Add other such kinds.
  - apiGroups: [""]
    resources: [configmaps, secrets, persistentvolumeclaims]
    verbs: [create]
  - apiGroups: [apps]
    resources: [deployments, statefulsets]
    verbs: [create]
  # Only for AppWrappers, to tell whose a pod is before its log is read.
  - apiGroups: [apps]
    resources: [deployments, replicasets, statefulsets]
    verbs: [get]
  # For plain Pods. Without them, get and list are enough. On a worker that runs Kueue, update
  # removes the finalizer of a pod that has been replaced.
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, delete, get, list, watch, update]
  # Read what decides whether a job fits on this worker.
  - apiGroups: [kueue.x-k8s.io]
    resources: [clusterqueues, localqueues, resourceflavors, admissionchecks, cohorts, topologies]
    verbs: [get, list, watch]
  - apiGroups: [fleetqueue.io]
    resources: [nodesummaries]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [namespaces, limitranges]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    verbs: [get, list, watch]
  # Read the logs that the worker has kept of pods that it stopped.
  - apiGroups: [fleetqueue.io]
    resources: [logbundles]
    verbs: [list]
  # For `fleetqueue exec`, `cp` and `port-forward`. All else works without it.
  - apiGroups: [""]
    resources: [pods/exec, pods/portforward]
    verbs: [get, create]
  # Find out why a job's pods do not start.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get]
  # Show the GPUs of each node when someone asks.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list]
  # Renew the fence of jobs that ask for one. The name ends in the manager's origin.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [fleetqueue-fence-multikueue]
    verbs: [list, watch, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: fleetqueue-manager
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: fleetqueue-manager
subjects:
  # Whoever the manager's kubeconfig authenticates as. A ServiceAccount works as well.
  - apiGroup: rbac.authorization.k8s.io
    kind: User
    name: fleetqueue-manager
