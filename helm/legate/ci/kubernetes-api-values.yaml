# Calls the Kubernetes API with the pod's own token.
image:
  repository: registry.example.com/legate
id: acme-dc1
controlPlane:
  url: wss://control.example.com/v1/link
  keys: ["ed25519:A6EHv/POEL4dcN0Y50vAmWfk1jCbpQ1fHdyGZBJVMbg="]
  tokenSecret: {name: legate-link}

serviceAccount:
  apiAccess: true
allowlist: |
  [[allow]]
  name = "kubernetes"
  hosts = ["kubernetes.default.svc"]
  networks = ["10.96.0.1"]       # the address of the Service `kubernetes`
  ports = [443]
  methods = ["GET"]
connections:
  kubernetes: |
    kind = "bearer_token"
    origins = ["https://kubernetes.default.svc:443"]
    paths = ["/api/v1/namespaces/shop/pods", "/api/v1/namespaces/shop/pods/*"]
    query_keys = ["labelSelector", "limit", "continue"]

    [secrets]
    token = "kubernetes:token"

    [tls]
    ca_files = ["/run/legate/kubernetes/ca.crt"]
