{{- $history := .Values.history | default dict }}
{{- $settings := (include "fleetqueue.config" . | fromYaml).fleetqueue }}
{{- if or $settings.history.database (dig "secret" "name" "" $history) }}
# The outbox, in which attempts wait while the database is down.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: fleetqueue-history
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "fleetqueue.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, create, update, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: fleetqueue-history
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "fleetqueue.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: fleetqueue-history}
subjects: {{- include "fleetqueue.subjects" . | nindent 2 }}
{{- end }}
{{- if dig "volume" "enabled" false $history }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: fleetqueue-history
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "fleetqueue.labels" . | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: {{ $history.volume.size | default "10Gi" | quote }}}
  {{- with $history.volume.storageClassName }}
  storageClassName: {{ . | quote }}
  {{- end }}
{{- end }}
