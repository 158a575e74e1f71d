{{- if .Values.certManager.enabled }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {{- include "fleetqueue.metadata" . | nindent 2 }}
spec:
  secretName: fleetqueue-tls
  dnsNames: [fleetqueue.{{ .Release.Namespace }}.svc]
  issuerRef: {{- .Values.certManager.issuerRef | default (dict "kind" "Issuer" "name" "fleetqueue") | toYaml | nindent 4 }}
{{- if not .Values.certManager.issuerRef }}
---
# A lasting authority. With a self-signed serving certificate, every renewal would change caBundle
# before the pods had the new files.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {{- include "fleetqueue.metadata" . | nindent 2 }}
spec:
  ca: {secretName: fleetqueue-authority}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: fleetqueue-authority
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "fleetqueue.labels" . | nindent 4 }}
spec:
  isCA: true
  commonName: fleetqueue-ca
  secretName: fleetqueue-authority
  duration: 87600h
  privateKey: {rotationPolicy: Never}
  issuerRef: {kind: Issuer, name: fleetqueue-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: fleetqueue-self-signed
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "fleetqueue.labels" . | nindent 4 }}
spec:
  selfSigned: {}
{{- end }}
{{- end }}
