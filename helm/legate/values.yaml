# Do not put secrets in this file, because Helm stores the values in the cluster. A value whose name ends in
# `Secret` names a Secret that already exists in the release's namespace.
#
# The table in docs/reference/helm-chart.md is generated from the comment above each value.

image:
  # Required. The repository that holds the image. Build the image with `packaging/image/build`, and push it there.
  repository: ""
  # The image's tag. If it is empty, the chart's `appVersion` is used.
  tag: ""
  # The image's digest, as `sha256:HEX`. It takes precedence over the tag.
  digest: ""
  # The pull policy: `Always`, `IfNotPresent` or `Never`.
  pullPolicy: IfNotPresent
  # The names of the Secrets that are used to pull the image.
  pullSecrets: []

# Required. The agent's id, which the platform gives you. All replicas use the same id.
id: ""

# The kill switch, for all replicas. With `true`, the agent refuses every write. With `"all"`, it refuses every job. A
# change needs no restart.
paused: false

controlPlane:
  # Required. The URL of the link, which is the agent's websocket to the control plane, as `wss://HOST/v1/link`.
  url: ""
  # Required. The control plane's public keys. The agent accepts only jobs that are signed with one of these keys.
  # A change needs no restart.
  keys: []
  # The Secret that holds the link token, with which all replicas log in to the control plane. Set either `tokenSecret`
  # or `enrolled`, but not both.
  tokenSecret: {name: "", key: token}
  # If `true`, each replica logs in with its own key, and you must enrol each replica with `legate enroll`. Requires
  # `persistence.enabled`.
  enrolled: false
  # The name of a `kubernetes.io/tls` Secret. Set it if the control plane's load balancer requires a client certificate.
  clientCertSecret: ""
  # A ConfigMap with the control plane's private CA, in PEM. The agent trusts this CA only for the link.
  caConfigMap: {name: "", key: ca.crt}

# The text of `allowlist.toml`. An empty allowlist allows nothing.
allowlist: ""
# An existing ConfigMap that holds the allowlist. Use it instead of `allowlist` when another team owns the file.
allowlistConfigMap: {name: "", key: allowlist.toml}

# Connection files, as `NAME: TEXT`. Each `TEXT` becomes the content of `connections/NAME.toml`.
connections: {}
# The names of existing ConfigMaps that hold more connections. Each key in such a ConfigMap is `NAME.toml`.
connectionConfigMaps: []

# Hook files, as `NAME: TEXT`, where `TEXT` is the file's content. A hook relays webhooks from an internal system to the
# platform. Requires `hookListener.enabled`.
hooks: {}

hookListener:
  # Whether the agent listens for webhooks. If `true`, the chart also creates a Service whose name ends in `-hooks`,
  # such as `legate-hooks` for the release `legate`.
  enabled: false
  # The port of the listener and of the Service.
  port: 9466
  # The name of the `kubernetes.io/tls` Secret that holds the listener's certificate.
  tlsSecret: ""
  # If `true`, the listener accepts plain HTTP, and needs no `tlsSecret`. Bodies and tokens then cross the network
  # unencrypted.
  plainHttp: false
  # The type of the Service: `ClusterIP`, `NodePort` or `LoadBalancer`. With `NodePort` or `LoadBalancer`, the Service
  # preserves each sender's IP address.
  serviceType: ClusterIP
  # The Service's annotations, such as the one that makes a load balancer internal.
  annotations: {}
  # The peers that may reach the listener, in the format of a NetworkPolicy's `from`. This value applies only with
  # `networkPolicy.enabled`.
  from: []

# The Secret that holds the label key. If a connection's filter masks a value, such as an email address, the agent uses
# this key to compute the replacement text. Never give the key to the platform.
labelKeySecret: {name: "", key: key}

# Where the agent sends notifications, such as when a write is waiting for approval. The keys are those of `[notify]` in
# `agent.toml`.
notify: {}

# Kubernetes Secrets to use as secret stores, as `STORE: SECRET`. For example, with `{grafana: grafana-login}`, the
# secret reference `grafana:token` reads the key `token` of the Secret `grafana-login`.
secretStores: {}
# Secret stores of the types `vault`, `cyberark`, `aws`, `azure`, `gcp` and `env`. Each store has the same keys as
# `[stores.NAME]` in `agent.toml`.
stores: {}
# Extra files to mount in the pod, as `NAME: {secret: SECRET}` or `NAME: {configMap: CONFIGMAP}`. Each key of the Secret
# or ConfigMap becomes a file in `/run/legate/files/NAME/`.
files: {}

serviceAccount:
  # Whether the chart creates the service account. Kubernetes' automatic mount of the account's token is always turned
  # off.
  create: true
  # The service account's name. If it is empty, the account has the same name as the chart's other objects.
  name: ""
  # Annotations for the service account, such as the AWS role for IRSA (IAM roles for service accounts).
  annotations: {}
  # Service account tokens to mount in the pod, as `NAME: {audience: AUDIENCE, expirationSeconds: 3600}`. Each token
  # becomes the file `/run/legate/tokens/NAME/token`.
  tokens: {}
  # If `true`, connections can read the pod's Kubernetes API token with the secret reference `kubernetes:token`. The
  # cluster's CA is mounted at `/run/legate/kubernetes/ca.crt`.
  apiAccess: false

network:
  # The proxy, as `http://[USER@]HOST:PORT`. The URL must not contain a password.
  proxy: ""
  # The Secret that holds the proxy's password.
  proxyPasswordSecret: {name: "", key: password}
  # Restricts the proxy login to one scheme: `negotiate`, `ntlm` or `basic`. If it is empty, the agent uses the
  # strongest scheme that the proxy offers.
  proxyAuth: ""
  # The proxy's service principal name. The default is `HTTP/HOST`, where `HOST` is the proxy's host.
  proxySpn: ""
  # Hosts and networks that the agent connects to without the proxy.
  noProxy: []
  # A ConfigMap with a PEM bundle of CAs. The agent trusts these CAs in addition to the public roots. They apply
  # everywhere, including the link, the stores and the targets. For the platform's CA, use `controlPlane.caConfigMap`.
  caConfigMap: {name: "", key: ca.crt}

kerberos:
  # The Secret that holds the agent's keytab, for the proxy and for connections of the kind `negotiate`.
  keytabSecret: {name: "", key: keytab}
  # The principal to log in as. It is required only if the keytab has several principals.
  principal: ""
  # The key distribution centres (KDCs), as `HOST` or `HOST:PORT`. If the list is empty, the agent uses the realm's name
  # as the KDC's host name.
  kdc: []

limits:
  # How many jobs may call targets at the same time.
  concurrentJobs: 64
  # How many jobs may wait in the queue. Further jobs are refused with `busy`.
  waitingJobs: 1024
  # How many streams may be open at the same time. Further streams are refused with `busy`.
  openStreams: 1024
  # The agent's memory budget for jobs, in MiB. The minimum is 96.
  memoryMiB: 192
  # The longest timeout that a job may have.
  jobTimeoutSeconds: 300
  # How long a stopping pod waits for its running jobs to finish. The pod's termination grace period is 45 s longer.
  drainSeconds: 60

audit:
  # Whether each audit line is also written to standard output. If `persistence.enabled` is `false`, the audit files are
  # lost with the pod, and only this copy remains.
  copyToStdout: true
  # The size at which the agent starts a new audit file.
  fileSizeMiB: 32
  # How many old audit files are kept, in addition to the current file.
  keepFiles: 16
  # The minimum number of days for which the agent keeps evidence, such as the audit lines about writes and approvals.
  keepEvidenceDays: 400
  # The disk space for evidence, in MiB. While this space is full, the agent refuses every write job. A larger value may
  # need larger volume claims.
  evidenceSizeMiB: 512
  # What the agent does while it cannot append to the audit log. With `refuse`, it refuses every job. With
  # `serve_reads`, it still runs read jobs, and refuses write jobs.
  onFailure: refuse

observe:
  # The listen address for health checks and metrics. Use `"::"` in an IPv6-only cluster.
  address: 0.0.0.0
  # The port for health checks and metrics.
  port: 9464
  # The format of the log: `json` or `text`.
  logFormat: json
  # The URL of an OTLP/HTTP collector for traces. If it is empty, no traces are sent.
  otlpEndpoint: ""
  # The Secret that holds HTTP headers for the collector, as `Name: value` lines.
  otlpHeadersSecret: {name: "", key: headers}

# Environment variables, as `NAME: TEXT`.
env: {}
# Environment variables that come from Secrets, as `NAME: {name: SECRET, key: KEY}`.
secretEnv: {}

# The number of replicas. Always scale with this value, and not with `kubectl scale`, because each replica's share of a
# standing approval's limit is calculated from this value.
replicas: 2

# When a pod counts as ready. With `link`, the control plane must have accepted the pod's link. With `process`, the
# agent only has to be running.
readiness: link

resources:
  # The container's resource requests.
  requests: {cpu: 50m, memory: 128Mi}
  # The container's resource limits. If you set no `memory`, the memory limit is `limits.memoryMiB` plus 128Mi.
  limits: {}

persistence:
  # If `true`, the chart creates a StatefulSet with a volume claim for each replica. If `false`, it creates a Deployment
  # with an `emptyDir`, and a replaced pod loses its state, including its audit log.
  enabled: true
  # A new replica assumes that its share of each standing approval's limit is already used up. By default, the chart
  # makes an exception just after a first install. If `true`, it makes no exception. If you deploy with a tool that runs
  # `helm template`, such as Argo CD, set this to `true` after the first pods have run. For the reason, see "Standing
  # limits" in the chart's reference page.
  assumeLimitsSpent: false
  # The size of each replica's volume claim. An upgrade cannot change the size.
  size: 2Gi
  # The storage class of the claims. If it is empty, the cluster's default class is used.
  storageClass: ""

runAs:
  # The agent's user id. It can be any id except 0.
  user: 65532
  # The agent's group id, which is also the pod's `fsGroup`.
  group: 65532
  # If `true`, the chart ignores `user` and `group`, and the cluster assigns both. On OpenShift this is automatic.
  fromCluster: false

disruptionBudget:
  # Whether the chart creates a PodDisruptionBudget. It does so only for two or more replicas.
  enabled: true
  # How many pods may be evicted at the same time.
  maxUnavailable: 1

spread:
  # The node labels over which the pods are spread. The default spreads them over nodes and zones.
  topologyKeys: [kubernetes.io/hostname, topology.kubernetes.io/zone]
  # What the scheduler does if it cannot spread the pods: `ScheduleAnyway` or `DoNotSchedule`.
  whenUnsatisfiable: ScheduleAnyway

networkPolicy:
  # Whether the chart creates a NetworkPolicy. The policy allows only the traffic that you list in `egress`, `dns`,
  # `metricsFrom` and `hookListener.from`.
  enabled: false
  # Egress rules that let the agent reach the control plane, the secret stores and the targets. If the agent uses a
  # proxy, add a rule for the proxy.
  egress: []
  # Egress rules for DNS. The default allows UDP and TCP port 53 of `kube-dns` in `kube-system`.
  dns:
    - to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: kube-system}
          podSelector:
            matchLabels: {k8s-app: kube-dns}
      ports:
        - {protocol: UDP, port: 53}
        - {protocol: TCP, port: 53}
  # The peers that may read the metrics. If the list is empty, the policy allows no peer to read them.
  metricsFrom: []

podMonitor:
  # Whether the chart creates a PodMonitor. This needs the Prometheus Operator.
  enabled: false
  # How often Prometheus scrapes the metrics.
  interval: 30s
  # Extra labels for the PodMonitor.
  labels: {}

# A name for the chart's objects. If it is empty, the name comes from the release's name.
fullnameOverride: ""
# Extra labels for the pods.
podLabels: {}
# Extra annotations for the pods.
podAnnotations: {}
# The pods' node selector. The chart adds `kubernetes.io/os: linux`.
nodeSelector: {}
# The pods' tolerations.
tolerations: []
# The pods' affinity rules.
affinity: {}
# The name of the pods' PriorityClass.
priorityClassName: ""
