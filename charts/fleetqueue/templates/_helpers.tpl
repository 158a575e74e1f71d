{{/* Objects have fixed names, because the operator looks them up, and a cluster has one queue. */}}

{{- define "fleetqueue.selector" -}}
app.kubernetes.io/name: fleetqueue
{{- end }}

{{- define "fleetqueue.labels" -}}
{{ include "fleetqueue.selector" . }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "fleetqueue.metadata" -}}
name: fleetqueue
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "fleetqueue.labels" . | nindent 2 }}
{{- end }}

{{- define "fleetqueue.subjects" -}}
- {kind: ServiceAccount, name: fleetqueue, namespace: {{ .Release.Namespace | quote }}}
{{- end }}

{{/* For objects with a caBundle. Without cert-manager, the operator fills it in. */}}
{{- define "fleetqueue.caAnnotations" -}}
{{- if .Values.certManager.enabled -}}
cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/fleetqueue
{{- else -}}
{}
{{- end }}
{{- end }}

{{- define "fleetqueue.dropEmptyKeys" -}}
{{- range $key, $value := . }}
{{- if kindIs "invalid" $value }}{{ $_ := unset $ $key }}{{ end }}
{{- if kindIs "map" $value }}{{ include "fleetqueue.dropEmptyKeys" $value }}{{ end }}
{{- end }}
{{- end }}

{{/* The operator's file. An empty key means the default, though Helm deletes the default for it. */}}
{{- define "fleetqueue.config" -}}
{{- $given := deepCopy (.Values.config | default dict) }}
{{- include "fleetqueue.dropEmptyKeys" $given }}
{{- $defaults := dict "logFormat" "JSON" "view" (dict "enabled" true) "drain" (dict "nodes" false) "placement" (dict "copyServices" true) }}
{{- $config := mergeOverwrite (dict "fleetqueue" $defaults) $given }}
{{- if ne (dig "namespace" .Release.Namespace $config) .Release.Namespace }}
{{- fail "config.namespace differs from the release's namespace; remove it, and use --namespace" }}
{{- end }}
{{- if and (not (dig "leaderElection" "leaderElect" true $config)) (gt (int .Values.replicas) 1) }}
{{- fail "config.leaderElection.leaderElect is false, so replicas would start jobs twice; set replicas to 1" }}
{{- end }}
{{- $history := $config.fleetqueue.history | default dict }}
{{- $volume := dig "volume" "enabled" false (.Values.history | default dict) }}
{{- $secret := dig "secret" "name" "" (.Values.history | default dict) }}
{{- if gt (len (compact (list $volume $secret $history.database))) 1 }}
{{- fail "history.secret.name, history.volume.enabled and config.fleetqueue.history.database each choose a database; set only one" }}
{{- end }}
{{- $database := ternary "sqlite:////var/lib/fleetqueue/history.db" ($history.database | default "") $volume }}
{{- if regexMatch "^postgres(ql)?://[^/@]*:[^/]*@|[?&]password=" $database }}
{{- fail "config.fleetqueue.history.database has a password, which would be in a ConfigMap; put the URL in a Secret, and set history.secret.name" }}
{{- end }}
{{- if and (hasPrefix "sqlite" $database) (gt (int .Values.replicas) 1) }}
{{- fail "a history on a volume is for one replica; set replicas to 1, or use PostgreSQL with history.secret.name" }}
{{- end }}
{{- $_ := set $config.fleetqueue "history" (set $history "database" $database) }}
{{- if .Values.certManager.enabled }}
{{- $_ := set $config "internalCertManagement" (dict "enable" false) }}
{{- $_ := set $config "webhook" (set ($config.webhook | default dict) "certDir" "/etc/fleetqueue-tls") }}
{{- end }}
{{- toYaml (merge $config (dict "apiVersion" "config.kueue.x-k8s.io/v1beta2" "kind" "Configuration")) }}
{{- end }}

{{/* The enabled kinds that are queued through their pods, as a list of {group, plural, cached}. */}}
{{- define "fleetqueue.servingKinds" -}}
{{- $wanted := dig "integrations" "frameworks" nil (include "fleetqueue.config" . | fromYaml) }}
{{- $enabled := list }}
{{- range (.Files.Get "files/generated.yaml" | fromYaml).servingKinds }}
{{- if or (kindIs "invalid" $wanted) (has .framework ($wanted | default list)) }}
{{- $enabled = append $enabled . }}
{{- end }}
{{- end }}
{{- toYaml $enabled }}
{{- end }}

{{/* The kinds in either externalFrameworks that are not job kinds too, as {group, kind, plural, sent}. */}}
{{- define "fleetqueue.externalKinds" -}}
{{- $config := include "fleetqueue.config" . | fromYaml }}
{{- $sent := list }}
{{- range dig "multiKueue" "externalFrameworks" list $config }}
{{- $sent = append $sent .name }}
{{- end }}
{{- $seen := list }}
{{- range include "fleetqueue.jobKinds" . | fromYamlArray }}
{{- $seen = append $seen (printf "%s.%s" .kind .group) }}
{{- end }}
{{- $external := list }}
{{- range $name := concat $sent (dig "integrations" "externalFrameworks" list $config) }}
{{- $parts := splitn "." 3 $name }}
{{- $key := printf "%s.%s" $parts._0 $parts._2 }}
{{- if not (has $key $seen) }}
{{- $seen = append $seen $key }}
{{- $stem := regexReplaceAll "([^aeiou])y$" (regexReplaceAll "(s|x|ch|sh)$" (lower $parts._0) "${1}e") "${1}ie" }}
{{- $external = append $external (dict "group" $parts._2 "kind" $parts._0 "plural" (printf "%ss" $stem) "sent" (has $name $sent)) }}
{{- end }}
{{- end }}
{{- toYaml $external }}
{{- end }}

{{/* The enabled job kinds, as a list of {group, version, plural, labelled}. */}}
{{- define "fleetqueue.jobKinds" -}}
{{- $config := include "fleetqueue.config" . | fromYaml }}
{{- $wanted := dig "integrations" "frameworks" nil $config }}
{{- if and $wanted (include "fleetqueue.servingKinds" . | fromYamlArray) }}
{{- $wanted = append $wanted "pod" }}
{{- end }}
{{- $described := list }}
{{- $replaced := list }}
{{- range dig "fleetqueue" "jobKinds" nil $config }}
{{- $described = append $described (dict "group" (dir .apiVersion) "version" (base .apiVersion) "kind" .kind "plural" .plural "labelled" false) }}
{{- $replaced = append $replaced (printf "%s/%s" (dir .apiVersion) (lower .kind)) }}
{{- end }}
{{- $enabled := list }}
{{- range (.Files.Get "files/generated.yaml" | fromYaml).jobKinds }}
{{- if and (or (and (kindIs "invalid" $wanted) (not .optional)) (has .framework ($wanted | default list))) (not (has .framework $replaced)) }}
{{- $enabled = append $enabled . }}
{{- end }}
{{- end }}
{{- toYaml (concat $enabled $described) }}
{{- end }}
