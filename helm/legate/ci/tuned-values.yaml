# Sets the values that the other examples do not use.
image:
  repository: registry.example.com/legate
id: acme-dc1
controlPlane:
  url: wss://control.example.com/v1/link
  keys: ["ed25519:A6EHv/POEL4dcN0Y50vAmWfk1jCbpQ1fHdyGZBJVMbg="]
  tokenSecret: {name: legate-link}
  clientCertSecret: legate-client

files:
  approle: {secret: vault-approle}
  vault-ca: {configMap: corp-ca}
stores:
  vault:
    type: vault
    address: [https://vault-a.corp.example:8200, https://vault-b.corp.example:8200]
    auth: {method: approle, role_id: legate, secret_id_file: /run/legate/files/approle/secret-id}
    ca_files: [/run/legate/files/vault-ca/ca.crt]
    cache: 30s
  env: {type: env, allow: [GRAFANA_TOKEN]}
labelKeySecret: {name: legate-labels}
notify: {type: slack, url: "vault:kv/legate/slack#url", events: [write_waiting, broken_file]}
env: {RUST_LOG: debug}
secretEnv:
  GRAFANA_TOKEN: {name: grafana-token, key: token}
limits: {concurrentJobs: 256, waitingJobs: 100000, memoryMiB: 512, jobTimeoutSeconds: 1000000, drainSeconds: 300}
audit: {fileSizeMiB: 64, keepFiles: 8}
observe:
  address: "::"
  logFormat: text
  otlpEndpoint: https://otel.corp.example:4318
  otlpHeadersSecret: {name: otel}
replicas: 3
readiness: process
resources:
  limits: {cpu: 2, memory: 1Gi}
runAs: {user: 1000710000, group: 1000710000}
spread: {topologyKeys: [topology.kubernetes.io/zone], whenUnsatisfiable: DoNotSchedule}
podLabels: {team: platform}
podAnnotations: {example.com/owner: platform}
nodeSelector: {example.com/pool: egress}
tolerations: [{key: example.com/pool, operator: Exists}]
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/arch, operator: In, values: [amd64]}]}]
