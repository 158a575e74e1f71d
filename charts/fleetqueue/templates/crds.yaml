{{- /* Templates, because Helm never upgrades a chart's crds/ directory. */}}
{{- $converted := list }}
{{- range $path, $_ := .Files.Glob "files/crds/*.yaml" }}
{{- $crd := $.Files.Get $path | fromYaml }}
{{- $annotations := dict "helm.sh/resource-policy" "keep" }}
{{- with $crd.spec.conversion.webhook }}
{{- $converted = append $converted $crd.metadata.name }}
{{- $_ := set .clientConfig.service "namespace" $.Release.Namespace }}
{{- $_ := set .clientConfig.service "port" (int $.Values.service.port) }}
{{- $_ := merge $annotations (include "fleetqueue.caAnnotations" $ | fromYaml) }}
{{- end }}
{{- if $.Values.crds.install }}
{{- $installed := lookup $crd.apiVersion $crd.kind "" $crd.metadata.name }}
{{- if and $installed (not (has "fleetqueue" (dig "spec" "names" "categories" list $installed))) }}
{{- fail (printf "the CRD %s is Kueue's; run `fleetqueue takeover` first" $crd.metadata.name) }}
{{- end }}
{{- $_ := set $crd.metadata "labels" (include "fleetqueue.labels" $ | fromYaml) }}
{{- $_ := set $crd.metadata "annotations" $annotations }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fleetqueue-kinds
  labels: {{- include "fleetqueue.labels" . | nindent 4 }}
rules:
  {{- if not .Values.certManager.enabled }}
  # To fill in the conversion webhook's caBundle.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: {{ toJson $converted }}
    verbs: [get, list, watch, update]
  {{- end }}
  # To let jobs in again after `fleetqueue takeover`.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    resourceNames: [fleetqueue-takeover]
    verbs: [delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: fleetqueue-kinds
  labels: {{- include "fleetqueue.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: fleetqueue-kinds}
subjects: {{- include "fleetqueue.subjects" . | nindent 2 }}
