{{- $namespace := .Release.Namespace }}
apiVersion: v1
kind: ServiceAccount
metadata: {name: bootc-coordinator, namespace: {{ quote $namespace }}{{ with .Values.coordinator.serviceAccountAnnotations }}, annotations: {{ toJson . }}{{ end }}}
---
{{ include "bootc.binding" (list . "Role" "bootc-coordinator" $namespace "bootc-coordinator") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: bootc-coordinator, namespace: {{ quote $namespace }}}
rules:
{{- if eq .Values.mode "management" }}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [bootc-coordinator], verbs: [get, patch]}
{{- else }}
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
kind: ClusterRole
metadata: {name: bootc-coordinator}
rules:
  {{- if .Values.crd.install }}
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [create]}
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [bootcnodepools.node.bootc.dev]
    verbs: [get, patch]
  {{- end }}
  # Whether an image runs pods, and whether the workloads that a drain moved have recovered.
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [apps], resources: [daemonsets, deployments, replicasets, statefulsets], verbs: [get]}
  # `patch` is for the finalizer; the coordinator never writes a pool's spec.
  - {apiGroups: [node.bootc.dev], resources: [bootcnodepools], verbs: [list, watch, patch]}
  - {apiGroups: [node.bootc.dev], resources: [bootcnodepools/status], verbs: [patch]}
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
  - {apiGroups: [karpenter.sh], resources: [nodeclaims], verbs: [get, list, watch, patch]}
---
{{ include "bootc.binding" (list . "ClusterRole" "bootc-coordinator" "" "bootc-coordinator") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
# Events about Nodes and pools, which have no namespace, live in `default`.
metadata: {name: bootc-events, namespace: default}
rules:
  - {apiGroups: [""], resources: [events], verbs: [create]}
---
{{ include "bootc.binding" (list . "Role" "bootc-events" "default" "bootc-coordinator") }}
{{- range without (.Values.pullSecretNamespaces | default list) $namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: bootc-pull-secrets, namespace: {{ quote . }}}
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [list, watch]}
---
{{ include "bootc.binding" (list $ "Role" "bootc-pull-secrets" . "bootc-coordinator") }}
{{- end }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: bootc-agent, namespace: {{ quote $namespace }}}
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
{{ include "bootc.binding" (list . "ClusterRole" "bootc-agent" "" "bootc-agent") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: bootc-agent, namespace: {{ quote $namespace }}}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [bootc-targets], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [bootc-pull-secrets], verbs: [get, list, watch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, watch, patch]}
---
{{ include "bootc.binding" (list . "Role" "bootc-agent" $namespace "bootc-agent") }}
{{- end }}
