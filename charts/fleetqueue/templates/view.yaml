{{- if (include "fleetqueue.config" . | fromYaml).fleetqueue.view.enabled }}
{{- $services := list "v1alpha1.view.fleetqueue.io" "v1beta2.visibility.kueue.x-k8s.io" "v1beta1.visibility.kueue.x-k8s.io" }}
{{- range $services }}
{{- $parts := splitn "." 2 . }}
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata:
  name: {{ . }}
  labels: {{- include "fleetqueue.labels" $ | nindent 4 }}
  annotations: {{- include "fleetqueue.caAnnotations" $ | nindent 4 }}
spec:
  group: {{ $parts._1 }}
  version: {{ $parts._0 }}
  groupPriorityMinimum: 100
  versionPriority: 100
  service: {namespace: {{ $.Release.Namespace | quote }}, name: fleetqueue, port: {{ $.Values.service.port }}}
---
{{- end }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fleetqueue-view-server
  labels: {{- include "fleetqueue.labels" . | nindent 4 }}
rules:
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  # exec and port-forward, for jobs that run on this cluster itself.
  - apiGroups: [""]
    resources: [pods/exec, pods/portforward]
    verbs: [get, create]
  {{- if not .Values.certManager.enabled }}
  # To fill in caBundle.
  - apiGroups: [apiregistration.k8s.io]
    resources: [apiservices]
    resourceNames: {{ toJson $services }}
    verbs: [list, watch, update]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: fleetqueue-view-server
  labels: {{- include "fleetqueue.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: fleetqueue-view-server}
subjects: {{- include "fleetqueue.subjects" . | nindent 2 }}
---
# To learn the front proxy's authority.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: fleetqueue-view-server
  namespace: kube-system
  labels: {{- include "fleetqueue.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: extension-apiserver-authentication-reader}
subjects: {{- include "fleetqueue.subjects" . | nindent 2 }}
---
# The Secret that tells standbys where the leader is.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: fleetqueue-view-relay
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "fleetqueue.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: fleetqueue-view-relay
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "fleetqueue.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: fleetqueue-view-relay}
subjects: {{- include "fleetqueue.subjects" . | nindent 2 }}
---
# Whoever may read a namespace's pods and their logs may read its runs and theirs.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fleetqueue-run-viewer
  labels: {{- include "fleetqueue.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [view.fleetqueue.io]
    resources: [runs]
    verbs: [get, list, watch]
  - apiGroups: [view.fleetqueue.io]
    resources: [runs/log, runs/quota]
    verbs: [get]
  - apiGroups: [view.fleetqueue.io]
    resources: [queueusages]
    verbs: [get, list]
  - apiGroups: [view.fleetqueue.io]
    resources: [startestimates]
    verbs: [create] # which stores nothing
  - apiGroups: [view.fleetqueue.io]
    resources: [attempts, attempts/log, gpuhours]
    verbs: [get, list]
  - apiGroups: [visibility.kueue.x-k8s.io]
    resources: [localqueues/pendingworkloads]
    verbs: [get]
---
# As with pods/exec, `edit` has this and `view` does not. A connection needs both verbs.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fleetqueue-run-exec
  labels: {{- include "fleetqueue.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [view.fleetqueue.io]
    resources: [runs/exec, runs/portforward]
    verbs: [get, create]
---
# What belongs to no namespace. It takes a ClusterRoleBinding.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fleetqueue-fleet-viewer
  labels: {{- include "fleetqueue.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [view.fleetqueue.io]
    resources: [workers]
    verbs: [get, list, watch]
  - apiGroups: [view.fleetqueue.io]
    resources: [gpuusages]
    verbs: [get, list]
  - apiGroups: [kueue.x-k8s.io]
    resources: [clusterqueues]
    verbs: [get, list, watch]
  - apiGroups: [visibility.kueue.x-k8s.io]
    resources: [clusterqueues/pendingworkloads]
    verbs: [get]
{{- end }}
