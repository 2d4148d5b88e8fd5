# See docs/kubernetes.md.

image:
  # Required. Build the Dockerfile, and push it to a registry of yours.
  repository: ""
  # By default the chart's appVersion.
  tag: ""
  pullSecrets: []

# Required: --set-file config=live.toml. It must say store = "${STORE}".
config: ""

# Required. The Secret that holds the token which callers send.
token:
  secret: ""
  key: token

# The Secret that holds a postgresql:// URL. Without one, the store is SQLite on a volume.
postgres:
  secret: ""
  key: uri

# More than one needs PostgreSQL.
replicas: 1

sqlite:
  size: 10Gi
  # By default the cluster's.
  storageClass: ""
  # A claim of your own, in place of the chart's.
  existingClaim: ""

resources:
  requests: { cpu: 500m, memory: 1Gi }
  limits: { cpu: "2", memory: 2Gi }

# For each ${NAME} in the config, as in a pod: envFrom: [{ secretRef: { name: kafka-login } }]
env: []
envFrom: []
# For the files that the config names, such as a certificate.
volumes: []
volumeMounts: []

podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}

monitoring:
  # These two need the Prometheus Operator.
  serviceMonitor: false
  rules: false
  # What your Prometheus selects them by, such as { release: kube-prometheus-stack }.
  labels: {}
  # A ConfigMap for Grafana's sidecar. One release in a cluster is enough.
  dashboards: false
