# Relays the webhooks of a Gitea in the cluster to the platform.
image:
  repository: registry.example.com/legate
id: acme-dc1
controlPlane:
  url: wss://control.example.com/v1/link
  keys: ["ed25519:A6EHv/POEL4dcN0Y50vAmWfk1jCbpQ1fHdyGZBJVMbg="]
  tokenSecret: {name: legate-link}

secretStores:
  hooks: hook-secrets
hookListener:
  enabled: true
  tlsSecret: legate-hooks-tls
hooks:
  gitea: |
    networks = ["10.244.0.0/16"]    # the cluster's pod range
    scheme = "gitea"
    secret = "hooks:gitea"
