# Only the required values. The agent links to the control plane, but cannot reach any target.
image:
  repository: registry.example.com/legate
id: acme-dc1
controlPlane:
  url: wss://control.example.com/v1/link
  keys: ["ed25519:A6EHv/POEL4dcN0Y50vAmWfk1jCbpQ1fHdyGZBJVMbg="]
  tokenSecret: {name: legate-link}
