{{- /* The aggregated roles cannot create a Workload or write its status, which would get round quota. */}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fleetqueue-viewer
  labels: {{- include "fleetqueue.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads, localqueues]
    verbs: [get, list, watch]
---
# Stops, resumes and deletes the Workloads of a namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fleetqueue-user
  labels: {{- include "fleetqueue.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads]
    verbs: [get, list, watch, patch, update, delete]
  - apiGroups: [kueue.x-k8s.io]
    resources: [localqueues]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fleetqueue-namespace-admin
  labels: {{- include "fleetqueue.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - apiGroups: [kueue.x-k8s.io]
    resources: [localqueues]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
---
# Sets quotas and the fleet. It is not aggregated, so that `admin` never comes to include quota.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fleetqueue-admin
  labels: {{- include "fleetqueue.labels" . | nindent 4 }}
rules:
  {{- range $path, $_ := .Files.Glob "files/crds/*.yaml" }}
  {{- $spec := ($.Files.Get $path | fromYaml).spec }}
  {{- if ne $spec.names.kind "LogBundle" }}{{/* It holds the logs of every namespace. */}}
  - apiGroups: [{{ $spec.group }}]
    resources: [{{ $spec.names.plural }}]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
  {{- end }}
  {{- end }}
