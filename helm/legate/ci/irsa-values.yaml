# Reads secrets from AWS Secrets Manager, with an IAM role for the service account (IRSA).
image:
  repository: registry.example.com/legate
id: acme-dc1
controlPlane:
  url: wss://control.example.com/v1/link
  keys: ["ed25519:A6EHv/POEL4dcN0Y50vAmWfk1jCbpQ1fHdyGZBJVMbg="]
  tokenSecret: {name: legate-link}

serviceAccount:
  annotations:
    eks.amazonaws.com/role-arn: arn:aws:iam::123456789012:role/legate
stores:
  aws:
    type: aws
    region: eu-west-1
    allow: ["legate/**"]
