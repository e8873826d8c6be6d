# Calls a service in the cluster, with a token from a Secret.
image:
  repository: registry.example.com/legate
id: acme-dc1
controlPlane:
  url: wss://control.example.com/v1/link
  keys: ["ed25519:A6EHv/POEL4dcN0Y50vAmWfk1jCbpQ1fHdyGZBJVMbg="]
  tokenSecret: {name: legate-link}

secretStores:
  grafana: grafana-token
allowlist: |
  [[allow]]
  name = "grafana"
  hosts = ["grafana.monitoring.svc.cluster.local"]
  networks = ["10.96.0.0/12"]    # the cluster's Service range
  ports = [3000]
  plain_http = true
connections:
  grafana: |
    kind = "bearer_token"
    origins = ["http://grafana.monitoring.svc.cluster.local:3000"]
    paths = ["/api/**"]

    [secrets]
    token = "grafana:token"
