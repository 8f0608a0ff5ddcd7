# Generated from deploy/chart by `make generate`.
apiVersion: v1
kind: ServiceAccount
metadata: {name: bootc-coordinator, namespace: "bootc-system"}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: bootc-agent, namespace: "bootc-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: bootc-coordinator}
rules:
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [create]}
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [bootcnodepools.node.bootc.dev]
    verbs: [get, patch]
  # Whether an image runs pods, and whether the workloads that a drain moved have recovered.
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [apps], resources: [daemonsets, deployments, replicasets, statefulsets], verbs: [get]}
  # `patch` is for the finalizer; the coordinator never writes a pool's spec.
  - {apiGroups: [node.bootc.dev], resources: [bootcnodepools], verbs: [list, watch, patch]}
  - {apiGroups: [node.bootc.dev], resources: [bootcnodepools/status], verbs: [patch]}
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
  - {apiGroups: [karpenter.sh], resources: [nodeclaims], verbs: [get, list, watch, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: bootc-agent}
rules:
  # The admission policies confine each `patch` to the agent's own node.
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
  - {apiGroups: [karpenter.sh], resources: [nodeclaims], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
  # Whether an evicted pod would be replaced, and which volumes belong to the pods that stay.
  - {apiGroups: [batch], resources: [jobs], verbs: [get]}
  - {apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes], verbs: [get]}
  # How many Ready pods a workload has before the drain.
  - {apiGroups: [apps], resources: [daemonsets, deployments, replicasets, statefulsets], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: bootc-coordinator}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: bootc-coordinator}
subjects: [{kind: ServiceAccount, name: bootc-coordinator, namespace: "bootc-system"}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: bootc-agent}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: bootc-agent}
subjects: [{kind: ServiceAccount, name: bootc-agent, namespace: "bootc-system"}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: bootc-coordinator, namespace: "bootc-system"}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, watch, create, patch, delete]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [bootc-coordinator], verbs: [get]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  # RBAC cannot limit a create by name.
  - {apiGroups: [""], resources: [configmaps], verbs: [create]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [bootc-targets], verbs: [list, watch, patch]}
  - {apiGroups: [""], resources: [secrets], verbs: [list, watch, create]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [bootc-pull-secrets], verbs: [patch, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
# Events about Nodes and pools, which have no namespace, live in `default`.
metadata: {name: bootc-events, namespace: default}
rules:
  - {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: bootc-agent, namespace: "bootc-system"}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [bootc-targets], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [bootc-pull-secrets], verbs: [get, list, watch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, watch, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: bootc-coordinator, namespace: "bootc-system"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: bootc-coordinator}
subjects: [{kind: ServiceAccount, name: bootc-coordinator, namespace: "bootc-system"}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: bootc-events, namespace: "default"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: bootc-events}
subjects: [{kind: ServiceAccount, name: bootc-coordinator, namespace: "bootc-system"}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: bootc-agent, namespace: "bootc-system"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: bootc-agent}
subjects: [{kind: ServiceAccount, name: bootc-agent, namespace: "bootc-system"}]
