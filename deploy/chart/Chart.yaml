apiVersion: v2
name: bootc-rollout
description: Rolls bootc OS images out to Kubernetes nodes
type: application
version: 0.1.0
appVersion: 0.1.0
# For ValidatingAdmissionPolicy, and for the node's name in a pod's token.
kubeVersion: ">=1.30.0-0"
