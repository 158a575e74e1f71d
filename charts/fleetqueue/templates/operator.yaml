{{- $config := include "fleetqueue.config" . }}
{{- $settings := fromYaml $config }}
{{- $httpAddress := dig "health" "healthProbeBindAddress" ":8081" $settings }}
{{- $secret := dig "secret" dict (.Values.history | default dict) | default dict }}
{{- $volume := dig "volume" dict (.Values.history | default dict) | default dict }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "fleetqueue.metadata" . | nindent 2 }}
data:
  config.yaml: | {{- $config | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "fleetqueue.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- include "fleetqueue.selector" . | nindent 6 }}
  strategy:
    {{- if or (not (dig "leaderElection" "leaderElect" true $settings)) (hasPrefix "sqlite" $settings.fleetqueue.history.database) }}
    type: Recreate
    {{- else if .Values.hostNetwork }}
    {{- /* An extra pod would wait for ever where no further node has the ports free. */}}
    rollingUpdate: {maxUnavailable: 1, maxSurge: 0}
    {{- else }}
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
    {{- end }}
  template:
    metadata:
      labels: {{- merge (include "fleetqueue.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations: {{- merge (dict "checksum/config" (sha256sum $config)) .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: fleetqueue
      enableServiceLinks: false
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      securityContext:
        runAsNonRoot: true
        {{- if $volume.enabled }}
        fsGroup: 65532
        {{- end }}
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: operator
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [run, --config=/etc/fleetqueue/config.yaml]
          env:
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            {{- if hasPrefix "sqlite" $settings.fleetqueue.history.database }}
            {{- /* Large sorts need a file, and nothing else can be written. */}}
            - {name: SQLITE_TMPDIR, value: {{ trimPrefix "sqlite:///" $settings.fleetqueue.history.database | dir | quote }}}
            {{- end }}
            {{- if $secret.name }}
            - name: FLEETQUEUE_HISTORY_DATABASE
              valueFrom:
                secretKeyRef: {name: {{ $secret.name | quote }}, key: {{ $secret.key | default "uri" | quote }}}
            {{- end }}
            {{- with .Values.env }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - {name: webhooks, containerPort: {{ dig "webhook" "port" 9443 $settings }}}
            - {name: http, containerPort: {{ splitList ":" $httpAddress | last | int }}}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 1
            failureThreshold: 120
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 3
          lifecycle:
            # The webhooks fail closed, so the pod answers until the Service has let go of it.
            preStop: {sleep: {seconds: 5}}
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: config, mountPath: /etc/fleetqueue, readOnly: true}
            {{- if .Values.certManager.enabled }}
            - {name: tls, mountPath: /etc/fleetqueue-tls, readOnly: true}
            {{- end }}
            {{- if $volume.enabled }}
            - {name: history, mountPath: /var/lib/fleetqueue}
            {{- end }}
            {{- with .Values.volumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - {name: config, configMap: {name: fleetqueue}}
        {{- if .Values.certManager.enabled }}
        - {name: tls, secret: {secretName: fleetqueue-tls}}
        {{- end }}
        {{- if $volume.enabled }}
        - {name: history, persistentVolumeClaim: {claimName: fleetqueue-history}}
        {{- end }}
        {{- with .Values.volumes }}{{ toYaml . | nindent 8 }}{{ end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "fleetqueue.selector" . | nindent 14 }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- range $key := list "initContainers" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $key }}
      {{ $key }}: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
---
apiVersion: v1
kind: Service
metadata: {{- include "fleetqueue.metadata" . | nindent 2 }}
spec:
  selector: {{- include "fleetqueue.selector" . | nindent 4 }}
  ports:
    - {name: webhooks, port: {{ .Values.service.port }}, targetPort: webhooks}
    - {name: http, port: 8081, targetPort: http}
{{- if gt (int .Values.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "fleetqueue.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "fleetqueue.selector" . | nindent 6 }}
{{- end }}
