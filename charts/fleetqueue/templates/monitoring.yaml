{{- define "fleetqueue.monitoringMetadata" -}}
name: fleetqueue-monitoring
namespace: {{ .Release.Namespace | quote }}
labels: {{- merge (include "fleetqueue.labels" . | fromYaml) .Values.monitoring.labels | toYaml | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "fleetqueue.monitoringMetadata" . | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "fleetqueue.selector" . | nindent 6 }}
  endpoints:
    - port: http
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "fleetqueue.monitoringMetadata" . | nindent 2 }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "fleetqueue.monitoringMetadata" . | nindent 2 }}
    grafana_dashboard: "1"
data:
  fleetqueue.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
