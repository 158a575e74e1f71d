{{- $generated := .Files.Get "files/generated.yaml" | fromYaml }}
{{- $selector := deepCopy (.Values.config.managedJobsNamespaceSelector | default dict) }}
{{- $system := append $generated.systemNamespaces .Release.Namespace | uniq | sortAlpha }}
{{- $never := dict "key" "kubernetes.io/metadata.name" "operator" "NotIn" "values" $system }}
{{- $_ := set $selector "matchExpressions" (append ($selector.matchExpressions | default list) $never) }}
{{- $enabled := list }}
{{- range include "fleetqueue.jobKinds" . | fromYamlArray }}
{{- $enabled = append $enabled (list .group .plural) }}
{{- end }}
{{- $variant := .Values.config.manageJobsWithoutQueueName | default false | ternary "allJobs" "labelledJobs" }}
{{- range get $generated.webhooks $variant }}
{{- range $webhook := .webhooks }}
{{- $service := dict "name" "fleetqueue" "namespace" $.Release.Namespace "port" (int $.Values.service.port) }}
{{- $_ := merge $webhook.clientConfig.service $service }}
{{- /* Only the webhooks for jobs select namespaces. */}}
{{- if hasKey $webhook "namespaceSelector" }}
{{- $rules := list }}
{{- range $webhook.rules }}
{{- if has (concat .apiGroups .resources) $enabled }}{{ $rules = append $rules . }}{{ end }}
{{- end }}
{{- $_ := set $webhook "rules" $rules }}
{{- $_ := set $webhook "namespaceSelector" $selector }}
{{- end }}
{{- end }}
---
apiVersion: {{ .apiVersion }}
kind: {{ .kind }}
metadata:
  name: {{ .metadata.name }}
  labels: {{- include "fleetqueue.labels" $ | nindent 4 }}
  annotations: {{- include "fleetqueue.caAnnotations" $ | nindent 4 }}
webhooks: {{- toYaml .webhooks | nindent 2 }}
{{- end }}
