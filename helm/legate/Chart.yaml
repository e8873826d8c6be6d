apiVersion: v2
name: legate
description: An agent that lets a platform act inside your network, within what you approved locally
type: application
version: 0.1.0
appVersion: 0.1.0
# The PodDisruptionBudget uses unhealthyPodEvictionPolicy, which Kubernetes enables by default from 1.27.
kubeVersion: ">=1.27.0-0"
annotations:
  licenses: Apache-2.0
