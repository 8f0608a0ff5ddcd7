{{- if and .Values.admissionPolicies.enabled (ne .Values.mode "management") }}
{{- $agent := printf "request.userInfo.username == 'system:serviceaccount:%s:bootc-agent'" .Release.Namespace }}
{{- $tokenNodes := "request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([])" }}
{{- $labels := list "bootc.dev/managed" "node.kubernetes.io/exclude-from-external-load-balancers" }}
{{- $karpenter := list "karpenter.sh/do-not-disrupt" "karpenter.sh/do-not-repair" }}
{{- $annotations := append $karpenter "cluster-autoscaler.kubernetes.io/scale-down-disabled" }}
{{- $annotations = append $annotations "hook.bootc.dev/" }}
{{- range splitList " " "pool phase reason subject message since desired-image booted-image staged-image rollback-image booted-version record" }}
{{- $annotations = append $annotations (print "bootc.dev/" .) }}
{{- end }}
{{- $metadata := list "an agent may not change this metadata" "?metadata" "annotations" "generation" "managedFields" }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: bootc-agent-node}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes]}]
  matchConditions:
    - name: agent
      expression: {{ $agent }}
  validations:
    - message: an agent may change only its own Node
      reason: Forbidden
      expression: oldObject.metadata.name in {{ $tokenNodes }}
    {{- include "bootc.rule" (append $metadata "labels") | nindent 4 }}
    {{- include "bootc.rule" (concat (list "an agent may not change this label" "metadata.?labels") $labels) | nindent 4 }}
    {{- include "bootc.rule" (concat (list "an agent may not change this annotation" "metadata.?annotations") $annotations) | nindent 4 }}
    {{- include "bootc.rule" (list "an agent may not change this part of the spec" "?spec" "unschedulable" "taints") | nindent 4 }}
    - message: an agent may change no taint, except to remove bootc.dev/os-not-ready
      reason: Forbidden
      expression: |-
        object.spec.?taints == oldObject.spec.?taints ||
        object.spec.?taints.orValue([]) == oldObject.spec.?taints.orValue([]).filter(taint,
          taint.key != 'bootc.dev/os-not-ready' || taint.effect != 'NoSchedule')
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: bootc-agent-nodeclaim}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules: [{apiGroups: [karpenter.sh], apiVersions: ["*"], operations: [UPDATE], resources: [nodeclaims]}]
  matchConditions:
    - name: agent
      expression: {{ $agent }}
  validations:
    - message: an agent may change only its own NodeClaim
      reason: Forbidden
      expression: oldObject.?status.?nodeName.orValue('') in {{ $tokenNodes }}
    {{- include "bootc.rule" $metadata | nindent 4 }}
    {{- include "bootc.rule" (concat (list "an agent may not change this annotation" "metadata.?annotations" "bootc.dev/claim-record") $karpenter) | nindent 4 }}
    - message: an agent may not change this part of the spec
      reason: Forbidden
      expression: object.?spec == oldObject.?spec
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: bootc-agent-slot}
spec:
  failurePolicy: Fail
  matchConstraints:
    # Spares the API server the kubelets' heartbeats.
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ quote .Release.Namespace }}}
    resourceRules: [{apiGroups: [coordination.k8s.io], apiVersions: [v1], operations: [UPDATE], resources: [leases]}]
  matchConditions:
    - name: agent
      expression: {{ $agent }}
  validations:
    - message: an agent may change only a slot that names its node
      reason: Forbidden
      expression: |-
        'bootc.dev/node-uid' in oldObject.metadata.?labels.orValue({}) &&
        oldObject.spec.?holderIdentity.orValue('') in {{ $tokenNodes }}
    {{- include "bootc.rule" $metadata | nindent 4 }}
    {{- include "bootc.rule" (list "an agent may not change this annotation" "metadata.?annotations" "bootc.dev/fenced" "bootc.dev/outcome" "bootc.dev/image" "bootc.dev/workloads" "bootc.dev/excused") | nindent 4 }}
    {{- include "bootc.rule" (list "an agent may not change this part of the spec" "?spec" "renewTime") | nindent 4 }}
    - message: an agent may not excuse itself
      reason: Forbidden
      expression: |-
        object.metadata.?annotations[?'bootc.dev/excused'] in
          [optional.none(), oldObject.metadata.?annotations[?'bootc.dev/excused']]
{{- if ne .Values.admissionPolicies.evictions false }}
---
# An Eviction does not name its pod's node, so the pods of its namespace are the parameters.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: bootc-agent-eviction}
spec:
  failurePolicy: Fail
  paramKind: {apiVersion: v1, kind: Pod}
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/eviction]}]
  matchConditions:
    - name: agent-and-pod
      expression: {{ $agent }} && params.metadata.name == request.name
  validations:
    - message: an agent may evict only the pods of its own node
      reason: Forbidden
      expression: params.spec.?nodeName.orValue('') in {{ $tokenNodes }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: bootc-agent-eviction}
spec:
  policyName: bootc-agent-eviction
  validationActions: [Deny]
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
{{- end }}
---
# The coordinator holds such a pool as invalid. Refusing it here would also refuse the removal of its finalizer.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: bootc-pool-selector}
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules: [{apiGroups: [node.bootc.dev], apiVersions: [v1alpha1], operations: [CREATE, UPDATE], resources: [bootcnodepools]}]
  validations:
    - message: the nodeSelector uses a label that agents write, so this pool is invalid
      expression: |-
        {{ toJson $labels }}.all(key,
          !(key in object.spec.nodeSelector.?matchLabels.orValue({})) &&
          object.spec.nodeSelector.?matchExpressions.orValue([]).all(term, term.key != key))
{{- range $name, $action := dict "bootc-agent-node" "Deny" "bootc-agent-nodeclaim" "Deny" "bootc-agent-slot" "Deny" "bootc-pool-selector" "Warn" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: {{ $name }}}
spec: {policyName: {{ $name }}, validationActions: [{{ $action }}]}
{{- end }}
{{- end }}
