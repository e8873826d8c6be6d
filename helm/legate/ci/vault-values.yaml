# Reads secrets from Vault, with Vault's Kubernetes auth method.
image:
  repository: registry.example.com/legate
id: acme-dc1
controlPlane:
  url: wss://control.example.com/v1/link
  keys: ["ed25519:A6EHv/POEL4dcN0Y50vAmWfk1jCbpQ1fHdyGZBJVMbg="]
  tokenSecret: {name: legate-link}

serviceAccount:
  tokens:
    vault: {audience: vault}
stores:
  vault:
    type: vault
    address: https://vault.corp.example:8200
    auth: {method: kubernetes, role: legate, token_file: /run/legate/tokens/vault/token}
    allow: ["kv/legate/**"]
