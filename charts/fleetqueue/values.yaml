image:
  # No image is published: build one from the Dockerfile, and push it where your clusters can pull.
  repository: fleetqueue
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# One leads; all answer webhooks. With more than one, a PodDisruptionBudget is made.
replicas: 2

# The operator's configuration file; docs/configuration.md lists every key. The webhooks and the
# operator's rights follow from it.
config:
  fleetqueue:
    logFormat: JSON
    view:
      enabled: true
    drain:
      # Grants the right to cordon nodes and to evict any pod.
      nodes: false
    placement:
      strategy: Pack
      createNamespaces: false
      # These two grant the right to read that kind in every namespace.
      copyConfigMaps: false
      copySecrets: false

# Where every attempt is kept, for `fleetqueue history` and `fleetqueue usage`. Choose one, on the
# manager. docs/history.md has the details.
history:
  # A Secret in this namespace, with a URL like postgresql://USER:PASSWORD@HOST/DATABASE.
  secret: {name: "", key: uri}
  # SQLite, on a claim that stays when the release is uninstalled. It needs `replicas: 1`.
  volume: {enabled: false, size: 10Gi, storageClassName: ""}

crds:
  # They are upgraded with the release, and stay when it is uninstalled.
  install: true

service:
  port: 443

# For a control plane that cannot reach pod addresses. Each replica then needs a node of its own,
# with config.webhook.port and the port of config.health.healthProbeBindAddress free.
hostNetwork: false

# For the two webhook configurations.
webhookAnnotations:
  # AKS would otherwise rewrite their selectors, and the next `helm upgrade` would conflict.
  admissions.enforcer/disabled: "true"

# IfNeeded, if a policy engine adds the queue label. The operator is then asked about every new job
# and Pod once more, and again after later webhooks have changed it.
reinvocationPolicy: Never

certManager:
  # Take the serving certificate from cert-manager, instead of making it.
  enabled: false
  # An issuer that fills in ca.crt. Empty makes a private authority.
  issuerRef: {}

monitoring:
  # The first two need the Prometheus Operator's CRDs.
  serviceMonitor: false
  alerts: false
  # A ConfigMap with the label that Grafana's sidecar looks for.
  dashboard: false
  # For all three, if your Prometheus selects by label.
  labels: {}

resources:
  requests: {cpu: 500m, memory: 256Mi}
  limits: {memory: 2Gi}

serviceAccountAnnotations: {}
podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}

# For credential plugins, and for kubeconfigs kept in files.
env: []
initContainers: []
volumes: []
volumeMounts: []
