{{- $generated := .Files.Get "files/generated.yaml" | fromYaml }}
{{- $config := include "fleetqueue.config" . | fromYaml }}
{{- $selector := $config.managedJobsNamespaceSelector | default dict }}
{{- $system := append $generated.systemNamespaces .Release.Namespace | uniq | sortAlpha }}
{{- $never := dict "key" "kubernetes.io/metadata.name" "operator" "NotIn" "values" $system }}
{{- $_ := set $selector "matchExpressions" (append ($selector.matchExpressions | default list) $never) }}
{{- $kinds := include "fleetqueue.jobKinds" . | fromYamlArray }}
{{- $variant := $config.manageJobsWithoutQueueName | default false | ternary "allJobs" "labelledJobs" }}
{{- range get $generated.webhooks $variant }}
{{- range $webhook := .webhooks }}
{{- $service := dict "name" "fleetqueue" "namespace" $.Release.Namespace "port" (int $.Values.service.port) }}
{{- $_ := merge $webhook.clientConfig.service $service }}
{{- /* Only the webhooks for jobs select namespaces. */}}
{{- if hasKey $webhook "namespaceSelector" }}
{{- $_ := set $webhook "namespaceSelector" $selector }}
{{- end }}
{{- /* These are for the enabled kinds: one for Pods, which need a label, and one for the rest. */}}
{{- if hasSuffix "-job" $webhook.clientConfig.service.path }}
{{- $operations := (first $webhook.rules).operations }}
{{- $rules := list }}
{{- range $kinds }}
{{- if eq .labelled (hasSuffix "-pod.fleetqueue.io" $webhook.name) }}
{{- $rules = append $rules (dict "apiGroups" (list .group) "apiVersions" (list .version) "resources" (list .plural) "operations" $operations) }}
{{- end }}
{{- end }}
{{- $_ := set $webhook "rules" $rules }}
{{- end }}
{{- end }}
{{- /* A webhook whose name ends in the plural of a kind is needed only if that is enabled. */}}
{{- $disabled := dict }}
{{- range concat $generated.jobKinds $generated.servingKinds }}
{{- $_ := set $disabled .plural true }}
{{- end }}
{{- range concat $kinds (include "fleetqueue.servingKinds" $ | fromYamlArray) }}
{{- $_ := unset $disabled .plural }}
{{- end }}
{{- $webhooks := list }}
{{- range .webhooks }}
{{- if not (hasKey $disabled (.name | trimSuffix ".fleetqueue.io" | splitList "-" | last)) }}
{{- $webhooks = append $webhooks . }}
{{- end }}
{{- end }}
{{- /* A webhook is called again only if it matched at first, before the label was there. */}}
{{- range .webhooks }}
{{- if and (eq (toString $.Values.reinvocationPolicy) "IfNeeded") (has .name (list "default-job.fleetqueue.io" "default-pod.fleetqueue.io")) }}
{{- $again := dict "name" (printf "again-%s" .name) "reinvocationPolicy" "IfNeeded" "failurePolicy" "Ignore" "timeoutSeconds" 3 }}
{{- $webhooks = append $webhooks (merge $again (omit . "objectSelector" "matchConditions")) }}
{{- end }}
{{- end }}
---
apiVersion: {{ .apiVersion }}
kind: {{ .kind }}
metadata:
  name: {{ .metadata.name }}
  labels: {{- include "fleetqueue.labels" $ | nindent 4 }}
  annotations: {{- merge (include "fleetqueue.caAnnotations" $ | fromYaml) ($.Values.webhookAnnotations | default dict) | toYaml | nindent 4 }}
webhooks: {{- toYaml $webhooks | nindent 2 }}
{{- end }}
{{- /* While no operator answers, this keeps jobs from missing a default queue. */}}
{{- $rules := list }}
{{- $owners := list }}
{{- range $kinds }}
{{- if not .labelled }}
{{- $rules = append $rules (dict "apiGroups" (list .group) "apiVersions" (list .version) "resources" (list .plural) "operations" (list "CREATE")) }}
{{- if ne .group "batch" }}
{{- $owners = append $owners (squote .kind) }}
{{- end }}
{{- end }}
{{- end }}
{{- range include "fleetqueue.externalKinds" . | fromYamlArray }}
{{- $owners = append $owners (squote .kind) }}
{{- end }}
{{- if $rules }}
{{- range $generated.defaultQueue }}
{{- if .spec.matchConstraints }}
{{- $_ := set .spec.matchConstraints "resourceRules" $rules }}
{{- $_ := set .spec.matchConstraints "namespaceSelector" $selector }}
{{- $_ := set (first .spec.variables) "expression" (printf "[%s]" (join ", " $owners)) }}
{{- end }}
---
apiVersion: {{ .apiVersion }}
kind: {{ .kind }}
metadata:
  name: {{ .metadata.name }}
  labels: {{- include "fleetqueue.labels" $ | nindent 4 }}
spec: {{- toYaml .spec | nindent 2 }}
{{- end }}
{{- end }}
