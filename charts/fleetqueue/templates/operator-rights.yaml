{{- $settings := (include "fleetqueue.config" . | fromYaml).fleetqueue }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "fleetqueue.metadata" . | nindent 2 }}
  annotations: {{- toYaml .Values.serviceAccountAnnotations | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fleetqueue
  labels: {{- include "fleetqueue.labels" . | nindent 4 }}
rules:
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [kueue.x-k8s.io]
    resources: [localqueues, multikueueconfigs, provisioningrequestconfigs, workloadpriorityclasses]
    verbs: [get, list, watch]
  # Written for their finalizers and annotations.
  - apiGroups: [kueue.x-k8s.io]
    resources:
      [clusterqueues, cohorts, resourceflavors, topologies, admissionchecks, multikueueclusters]
    verbs: [get, list, watch, update, patch]
  # For a new type of node, on a worker whose queue `fleetqueue join` derived.
  - apiGroups: [kueue.x-k8s.io]
    resources: [resourceflavors]
    verbs: [create]
  - apiGroups: [kueue.x-k8s.io]
    resources:
      - workloads/status
      - clusterqueues/status
      - cohorts/status
      - localqueues/status
      - admissionchecks/status
      - multikueueclusters/status
    verbs: [update, patch]
  - apiGroups: [fleetqueue.io]
    resources: [drainpools]
    verbs: [get, list, watch]
  - apiGroups: [fleetqueue.io]
    resources: [drainpools/status]
    verbs: [update, patch]
  # What a worker tells its managers of its nodes. The webhook configuration is its owner.
  - apiGroups: [fleetqueue.io]
    resources: [nodesummaries]
    verbs: [list, watch, create, update]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: [fleetqueue]
    verbs: [get]
  {{- range include "fleetqueue.jobKinds" . | fromYamlArray }}
  - apiGroups: [{{ .group | quote }}]
    resources: [{{ .plural }}]
    verbs: [get, list, watch, update, patch, delete]
  # Some clusters ask for the second before a Workload may name the job as its owner.
  - apiGroups: [{{ .group | quote }}]
    resources: [{{ .plural }}/status, {{ .plural }}/finalizers]
    verbs: [update]
  {{- if .reads }}
  # Its pod templates are in these.
  - apiGroups: [{{ .group | quote }}]
    resources: {{ toJson .reads }}
    verbs: [get]
  {{- end }}
  {{- end }}
  {{- range include "fleetqueue.externalKinds" . | fromYamlArray }}
  - apiGroups: [{{ .group }}]
    resources: [{{ .plural }}]
    verbs: [get, list, watch{{ if .sent }}, delete{{ end }}]
  {{- if .sent }}
  - apiGroups: [{{ .group }}]
    resources: [{{ .plural }}/status]
    verbs: [update]
  {{- end }}
  {{- end }}
  # These are queued through their pods, and are never written.
  {{- range include "fleetqueue.servingKinds" . | fromYamlArray }}
  {{- if .cached }}
  - apiGroups: [{{ .group }}]
    resources: [{{ .plural }}]
    verbs: [get, list, watch]
  - apiGroups: [{{ .group }}]
    resources: [{{ .plural }}/finalizers]
    verbs: [update]
  {{- else }}
  - apiGroups: [{{ .group }}]
    resources: [{{ .plural }}, replicasets]
    verbs: [get]
  {{- end }}
  {{- end }}
  # A job keeps its quota until its pods have gone.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, delete]
  # The ends of logs are kept. A pod's owners tell whose it is.
  - apiGroups: [fleetqueue.io]
    resources: [logbundles]
    verbs: [list, create, delete]
  - apiGroups: [""]
    resources: [pods, pods/log]
    verbs: [get]
  - apiGroups: [apps]
    resources: [deployments, replicasets, statefulsets]
    verbs: [get]
  # Topology-aware scheduling ungates pods, and fails those that wait for a lost node.
  - apiGroups: [""]
    resources: [pods, pods/status]
    verbs: [patch]
  # A job is admitted when its pods fit.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  # A provisioning check asks the autoscaler for a job's nodes.
  - apiGroups: [autoscaling.x-k8s.io]
    resources: [provisioningrequests]
    verbs: [get, list, watch, create, delete]
  - apiGroups: [""]
    resources: [podtemplates]
    verbs: [get, create, update, delete]
  # What decides a job's size and priority.
  - apiGroups: [""]
    resources: [namespaces, limitranges]
    verbs: [get, list, watch]
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, resourceclaimtemplates, resourceclaims, resourceslices]
    verbs: [list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list, watch]
  # Reading these tells why a job's pods do not start.
  - apiGroups: [""]
    resources: [events]
    verbs: [create, list]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get]
  {{- if not .Values.certManager.enabled }}
  # To fill in caBundle.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [fleetqueue]
    verbs: [list, watch, update]
  {{- end }}
  {{- if $settings.drain.nodes }}
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  {{- end }}
  {{- if $settings.placement.copyConfigMaps }}
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get]
  {{- end }}
  # For the headless Services of jobs.
  - apiGroups: [""]
    resources: [services]
    verbs: [get, create]
  {{- if $settings.placement.copySecrets }}
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: fleetqueue
  labels: {{- include "fleetqueue.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: fleetqueue}
subjects: {{- include "fleetqueue.subjects" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "fleetqueue.metadata" . | nindent 2 }}
rules:
  # Workers' kubeconfigs, whose tokens it renews, its own authority, and the key for log text.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [list, watch, update, create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create, update]
  # Who is being drained, and Workloads while they are being replaced.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [fleetqueue-drain-nodes, fleetqueue-drain-clusters, fleetqueue-replaced-workloads]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "fleetqueue.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: fleetqueue}
subjects: {{- include "fleetqueue.subjects" . | nindent 2 }}
