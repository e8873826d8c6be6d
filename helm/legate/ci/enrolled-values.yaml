# One enrolled replica, which keeps its key, its audit log and a first-use pin on a persistent volume.
image:
  repository: registry.example.com/legate
id: acme-dc1
controlPlane:
  url: wss://control.example.com/v1/link
  keys: ["ed25519:A6EHv/POEL4dcN0Y50vAmWfk1jCbpQ1fHdyGZBJVMbg="]
  enrolled: true

persistence:
  enabled: true
replicas: 1
allowlist: |
  [[device]]
  name = "hue-office"
  address = "192.168.50.2"
  pin = "first-use"
