# Do not put secrets in this file, because Helm stores the values in the cluster. A value whose name ends in
# `Secret` names a Secret that already exists in the release's namespace.
#
# The table in docs/reference/helm-chart.md is generated from the comment above each value.

image:
  # Required. The repository to which you pushed the image from `packaging/image/build`.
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

# The kill switch, for all replicas. `true` refuses every write, and `"all"` refuses reads too. A change needs no
# restart.
paused: false

controlPlane:
  # Required. The URL of the link, which is the agent's websocket to the control plane, as `wss://HOST/v1/link`.
  url: ""
  # Required. The control plane's public keys. The agent accepts only jobs that are signed with one of these keys.
  # A change needs no restart.
  keys: []
  # The Secret that holds the link token. All replicas log in to the control plane with this token. Set either this
  # value or `enrolled`.
  tokenSecret: {name: "", key: token}
  # If `true`, each replica logs in with its own key, instead of using `tokenSecret`. You must then enrol each replica
  # with `legate enroll`. This needs `persistence.enabled`.
  enrolled: false
  # The name of a `kubernetes.io/tls` Secret. Set it if the control plane's load balancer requires a client certificate.
  clientCertSecret: ""

# The text of `allowlist.toml`. An empty allowlist allows nothing.
allowlist: ""
# An existing ConfigMap that holds the allowlist. Use it instead of `allowlist` when another team owns the file.
allowlistConfigMap: {name: "", key: allowlist.toml}

# Connections, as `NAME: TEXT`. Each text becomes the file `connections/NAME.toml`.
connections: {}
# The names of existing ConfigMaps that hold more connections. Each key in such a ConfigMap is `NAME.toml`.
connectionConfigMaps: []

# Hooks, as `NAME: TEXT`, where `TEXT` is the content of the hook's file. A hook relays webhooks from an internal system
# to the platform. Hooks need `hookListener.enabled`.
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

# The Secret that holds the label key. The agent uses this key to make the labels that replace masked values, such as
# `[EMAIL:3f9a1c]`. The key must be at least 32 random characters. Set this value if any connection masks values. You
# can leave it out if you run a single replica with persistence, because that replica keeps a key of its own. Never give
# this key to the platform.
labelKeySecret: {name: "", key: key}

# Where the agent sends notifications, such as when a write waits for approval. This value has the same keys as
# `[notify]` in `agent.toml`, such as `{type: slack, url: "chat:slack-url"}`. `url` is a secret reference, and never the
# URL itself.
notify: {}

# Kubernetes Secrets to use as secret stores, as `STORE: SECRET`. For example, with `{grafana: grafana-login}`, the
# secret reference `grafana:token` reads the key `token` of the Secret `grafana-login`.
secretStores: {}
# Stores of the types `vault`, `cyberark`, `aws`, `azure`, `gcp` and `env`. Each store has the same keys as
# `[stores.NAME]` in `agent.toml`.
stores: {}
# Extra files, as `NAME: {secret: SECRET}` or `NAME: {configMap: CONFIGMAP}`. Each key of the Secret or ConfigMap
# becomes a file in `/run/legate/files/NAME/`. Use these files for a store's login credential, such as a Vault AppRole
# secret id. Use them also for the CAs of stores and connections. A secret reference cannot read these files.
files: {}

serviceAccount:
  # Whether the chart creates the service account. The account's default token is never mounted.
  create: true
  # The service account's name. If it is empty, the account has the same name as the chart's other objects.
  name: ""
  # Annotations for the service account, such as the AWS role for IRSA (IAM roles for service accounts).
  annotations: {}
  # Service account tokens, for example to log in to stores, as `NAME: {audience: AUDIENCE, expirationSeconds: 3600}`.
  # Each token is mounted at `/run/legate/tokens/NAME/token`. If you add `asStore: true` to a token, connections can
  # read that token with the secret reference `NAME:token`.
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
  # everywhere, including the link, the stores and the targets.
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
  # Whether each audit line is also written to standard output. Without persistence, only this copy survives the pod.
  copyToStdout: true
  # The size at which the agent starts a new audit file.
  fileSizeMiB: 32
  # How many old audit files are kept, in addition to the current file.
  keepFiles: 16
  # The minimum time for which evidence stays in the archive. Evidence means the audit lines about writes, approvals,
  # pauses, certificate pins and changes of policy. The agent copies these lines to the archive before it deletes an old
  # audit file.
  keepEvidenceDays: 400
  # The disk space for evidence. While this space is full, writes are refused. If you raise this value, raise
  # `persistence.size` too.
  evidenceSizeMiB: 512
  # What the agent does while it cannot write the audit log. `refuse` refuses every job, and `serve_reads` refuses
  # only writes.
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

# The number of replicas. The chart uses this value to divide every standing approval's limit among the replicas. So
# scale with this value, and not with `kubectl scale`.
replicas: 2

# When a pod counts as ready. With `link`, the control plane must have accepted the pod's link, so a rollout with bad
# values stops at the first pod. With `process`, the agent only has to be running, so you can roll out while the control
# plane is offline.
readiness: link

resources:
  # The container's resource requests.
  requests: {cpu: 50m, memory: 128Mi}
  # The container's resource limits. If you set no `memory`, the memory limit is `limits.memoryMiB` plus 128Mi.
  limits: {}

persistence:
  # If `true`, the chart creates a StatefulSet with a volume claim for each replica. If `false`, it creates a Deployment
  # with an `emptyDir`. With `false`, a replaced pod loses its audit log, any pause from `legate pause`, and its counts
  # of approved writes. Without those counts, a new pod assumes that each standing approval's limit is used up. For
  # example, an approval with the limit `"10/1d"` allows no writes on that pod for the first day.
  enabled: true
  # Set this to `true` after the first pods have run, if you deploy with a tool that only renders the chart, such as
  # Argo CD. A replica with a new claim cannot know how many writes were already sent. So it normally assumes that the
  # `limit` of each standing approval is used up. For example, the limit `"10/1d"` allows no writes on that replica for
  # its first day. The chart makes an exception just after a first install, when no write can have been sent yet. With a
  # tool that only renders the chart, every deployment looks like a first install. `true` turns the exception off.
  assumeLimitsSpent: false
  # The size of each claim. An upgrade cannot change it.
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
  # Egress rules that let the agent reach the control plane, the stores and the targets. If the agent uses a proxy,
  # allow the proxy.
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
