# Runs behind a proxy that inspects TLS, with a NetworkPolicy and a PodMonitor.
image:
  repository: registry.example.com/legate
id: acme-dc1
controlPlane:
  url: wss://control.example.com/v1/link
  keys: ["ed25519:A6EHv/POEL4dcN0Y50vAmWfk1jCbpQ1fHdyGZBJVMbg="]
  tokenSecret: {name: legate-link}

network:
  proxy: http://legate@proxy.corp.example:3128
  proxyPasswordSecret: {name: proxy-login}
  noProxy: [.corp.example]
  caConfigMap: {name: corp-ca}

networkPolicy:
  enabled: true
  egress:
    - to: [{ipBlock: {cidr: 10.20.0.8/32}}]    # the proxy
      ports: [{protocol: TCP, port: 3128}]
    - to: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}}]
      ports: [{protocol: TCP, port: 3000}]
  metricsFrom:
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}
podMonitor:
  enabled: true
