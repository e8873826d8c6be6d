# Do not put secrets in this file, because Helm stores the values in the cluster. A value whose name ends in
# `Secret` names a Secret that already exists in the release's namespace.
#
# The table in docs/reference/helm-chart-control-plane.md is generated from the comment above each value.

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

# Required. The name of the Secret that holds the files `signing-key` and `sealing-key`. The command
# `legate-control init` creates both files.
keysSecret: ""
# Required. The name of the `kubernetes.io/tls` Secret that holds the server's certificate and its key.
tlsSecret: ""

database:
  # Required. The Secret that holds the URL of the PostgreSQL database, as `postgres://USER:PASSWORD@HOST/NAME`.
  urlSecret: {name: "", key: url}
  # A ConfigMap with the PEM certificate of the database's CA. Set this value if a private CA issued the database's
  # certificate.
  caConfigMap: {name: "", key: ca.crt}
  # A Secret with the PEM certificate of the database's CA, to use instead of `caConfigMap`. The chart mounts only one
  # entry of the Secret, which is `ca.crt` by default.
  caSecret: {name: "", key: ca.crt}

# A ConfigMap with a PEM bundle of CAs to trust in addition to the public roots. Set this value if the control plane
# pushes events to a server whose certificate comes from a private CA.
trustedCaConfigMap: {name: "", key: ca.crt}

# The number of replicas. Each replica opens up to 13 connections to the database.
replicas: 3

# How long a stopping pod keeps accepting requests. This gives the load balancer time to take the pod out of service.
# The pod's termination grace period is `drainSeconds` plus 45 s.
drainSeconds: 5

limits:
  # How many requests a second are allowed for each API token, and for each incoming webhook. Each replica
  # applies the limit separately. A change needs no restart.
  requestsPerSecond: 2000
  # Each replica's memory budget for request and response bodies, in MiB. The minimum is 256.
  memoryMiB: 512
  # How many network connections each replica accepts. Each agent's link (its websocket to the control plane) counts as
  # one connection.
  connections: 8192

listen:
  # The address on which the server listens, for all three of the ports under `listen`. Use `"::"` if the pods' primary
  # address is IPv6.
  address: 0.0.0.0
  # The pod's port for the agents' link and the API.
  httpsPort: 8443
  # The pod's port for traffic from the other replicas.
  clusterPort: 8444
  # The pod's port for health checks and metrics.
  metricsPort: 9466

# The log level: `error`, `warn`, `info`, `debug` or `trace`. `debug` adds a line for each job.
logLevel: info

service:
  # The Service's type: `ClusterIP`, `NodePort` or `LoadBalancer`.
  type: ClusterIP
  # The Service's port for the agents' link and the API.
  port: 443
  # Annotations for the Service, such as the settings of a cloud's load balancer.
  annotations: {}
  # The class of the load balancer. If it is empty, the cluster's default is used. Requires
  # `service.type: LoadBalancer`.
  loadBalancerClass: ""
  # The networks that may connect to the load balancer. If the list is empty, every network may connect. Requires
  # `service.type: LoadBalancer`.
  loadBalancerSourceRanges: []

ingress:
  # Whether the chart creates an Ingress.
  enabled: false
  # The host name that agents and your backend connect to. It is required if the Ingress is enabled.
  host: ""
  # The name of the IngressClass. If it is empty, the cluster's default class is used.
  className: ""
  # The name of the `kubernetes.io/tls` Secret for `host`. If it is empty, the Ingress uses the top-level `tlsSecret`.
  tlsSecret: ""
  # Annotations for the Ingress. The Ingress controller must connect to the pods with HTTPS, and must not buffer bodies.
  annotations: {}

networkPolicy:
  # Whether the chart creates a NetworkPolicy. The policy opens `listen.clusterPort` only to the release's own pods.
  enabled: true
  # The peers that may connect to the link and the API. If the list is empty, every peer may connect.
  httpsFrom: []
  # The peers that may read the metrics. If the list is empty, the policy allows no peer to read them.
  metricsFrom: []
  # Egress rules for the database, and for the servers to which the control plane pushes events. If the list is empty,
  # the policy does not restrict egress.
  egress: []
  # Egress rules for DNS. They apply only if `networkPolicy.egress` has a rule. The default allows UDP and TCP port 53
  # of `kube-dns` in `kube-system`.
  dns:
    - to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: kube-system}
          podSelector:
            matchLabels: {k8s-app: kube-dns}
      ports:
        - {protocol: UDP, port: 53}
        - {protocol: TCP, port: 53}

podMonitor:
  # Whether the chart creates a PodMonitor. This needs the Prometheus Operator.
  enabled: false
  # How often Prometheus scrapes the metrics.
  interval: 30s
  # Extra labels for the PodMonitor.
  labels: {}

resources:
  # The container's resource requests.
  requests: {cpu: 250m, memory: 512Mi}
  # The container's resource limits. If you set no `memory`, the chart calculates a memory limit from `limits.memoryMiB`
  # and `limits.connections`. With the default values, the result is 1536Mi.
  limits: {}

runAs:
  # The server's user id. It can be any id except 0.
  user: 65532
  # The server's group id, which is also the pod's `fsGroup`.
  group: 65532
  # If `true`, the chart ignores `user` and `group`, and the cluster assigns both. On OpenShift this is automatic.
  fromCluster: false

disruptionBudget:
  # Whether the chart creates a PodDisruptionBudget. It does so only for two or more replicas.
  enabled: true
  # How many pods may be evicted at the same time. It must be less than `replicas`.
  maxUnavailable: 1

spread:
  # The node labels over which the pods are spread. The default spreads them over nodes and zones.
  topologyKeys: [kubernetes.io/hostname, topology.kubernetes.io/zone]
  # What the scheduler does if it cannot spread the pods: `ScheduleAnyway` or `DoNotSchedule`.
  whenUnsatisfiable: ScheduleAnyway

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
