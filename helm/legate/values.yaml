# No secret belongs here: Helm keeps values in the cluster. Every `…Secret` names an existing Secret
# in the release's namespace.

image:
  # Required: where you pushed the image that packaging/image/build made.
  repository: ""
  # Default: the chart's appVersion.
  tag: ""
  # "sha256:HEX". It wins over the tag.
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Required: the id that the platform knows. Replicas share it.
id: ""

# true refuses every write, on every replica, and "all" refuses reads too. A change needs no restart.
paused: false

controlPlane:
  # Required: wss://HOST/v1/link.
  url: ""
  # Required: the public keys that may sign jobs. A change needs no restart.
  keys: []
  # The link token, which replicas share.
  tokenSecret: {name: "", key: token}
  # In place of tokenSecret: each replica logs in with a key of its own. Needs persistence.
  enrolled: false
  # A kubernetes.io/tls Secret, where the gateway asks for a client certificate.
  clientCertSecret: ""

# The text of allowlist.toml. Empty allows nothing.
allowlist: ""
# Or a ConfigMap that someone else owns.
allowlistConfigMap: {name: "", key: allowlist.toml}

# NAME: the text of connections/NAME.toml.
connections: {}
# ConfigMaps that others own, whose keys are NAME.toml.
connectionConfigMaps: []

# STORE: a Secret. Its keys become the references STORE:KEY.
secretStores: {}
# [stores] of agent.toml, with the same keys: Vault, AWS and the environment.
stores: {}
# NAME: {secret: …} or {configMap: …}, mounted at /run/legate/files/NAME/. For what a store logs in
# with, and for the CA files of stores and connections. No reference reads them.
files: {}

serviceAccount:
  create: true
  # Default: the release's full name.
  name: ""
  annotations: {}
  # NAME: {audience: …, expirationSeconds: 3600}, at /run/legate/tokens/NAME/token. For logging in to stores.
  tokens: {}
  # Gives connections the pod's own API token as kubernetes:token, and the cluster's CA as
  # /run/legate/kubernetes/ca.crt.
  apiAccess: false

network:
  # http://[USER@]HOST:PORT, with no password.
  proxy: ""
  proxyPasswordSecret: {name: "", key: password}
  noProxy: []
  # A PEM bundle that every client trusts, besides the public roots.
  caConfigMap: {name: "", key: ca.crt}

limits:
  concurrentJobs: 64
  waitingJobs: 1024
  memoryMiB: 192
  jobTimeoutSeconds: 300
  # The pod's grace period is this and 45 s more.
  drainSeconds: 60

audit:
  # Without persistence, this copy is all that outlasts a pod.
  copyToStdout: true
  fileSizeMiB: 32
  keepFiles: 16
  # Lines about writes, approvals, pauses, pins and policy outlast those files for at least this long.
  keepEvidenceDays: 400
  # The space for them. While it is full, writes are refused. Raise persistence.size with it.
  evidenceSizeMiB: 512
  # While the record cannot be written, every job is refused. With serve_reads, only writes are.
  onFailure: refuse

observe:
  # "::" in an IPv6-only cluster.
  address: 0.0.0.0
  port: 9464
  logFormat: json
  otlpEndpoint: ""
  otlpHeadersSecret: {name: "", key: headers}

# NAME: text.
env: {}
# NAME: {name: SECRET, key: KEY}.
secretEnv: {}

# Each gets a share of every standing approval's limit. Scale with this value, not with kubectl.
replicas: 2

# link: a pod is ready once the platform has accepted it, so a bad change stops at the first pod.
# process: ready once it runs, to roll out while the platform is away.
readiness: link

resources:
  requests:
    cpu: 50m
    memory: 128Mi
  # memory defaults to limits.memoryMiB and 128Mi more.
  limits: {}

# A StatefulSet with a claim for each replica. Without it, a Deployment with emptyDir loses its audit record,
# its pause and its counts with each pod, and a new pod takes every standing limit to be spent.
persistence:
  enabled: true
  # A new claim starts with its share of each standing limit spent, except on the day of the install.
  # Where the chart is only rendered, as by Argo CD, that is always today: set this once the first pods have run.
  assumeLimitsSpent: false
  size: 2Gi
  # Default: the cluster's.
  storageClass: ""

# Left out on OpenShift, which assigns both, and wherever fromCluster is true.
runAs:
  user: 65532
  group: 65532
  fromCluster: false

# Made only for two replicas or more.
disruptionBudget:
  enabled: true
  maxUnavailable: 1

spread:
  topologyKeys: [kubernetes.io/hostname, topology.kubernetes.io/zone]
  whenUnsatisfiable: ScheduleAnyway

networkPolicy:
  enabled: false
  # Egress rules for the platform or its proxy, the stores and the targets.
  egress: []
  # The egress rules for DNS.
  dns:
    - to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: kube-system}
          podSelector:
            matchLabels: {k8s-app: kube-dns}
      ports:
        - {protocol: UDP, port: 53}
        - {protocol: TCP, port: 53}
  # The peers that may read the metrics. Empty is nobody.
  metricsFrom: []

# Needs the Prometheus Operator.
podMonitor:
  enabled: false
  interval: 30s
  labels: {}

fullnameOverride: ""
podLabels: {}
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
