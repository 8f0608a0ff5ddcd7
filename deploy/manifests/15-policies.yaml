# Generated from deploy/chart by `make generate`.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: bootc-agent-node}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes]}]
  matchConditions:
    - name: agent
      expression: request.userInfo.username == 'system:serviceaccount:bootc-system:bootc-agent'
  validations:
    - message: an agent may change only its own Node
      reason: Forbidden
      expression: oldObject.metadata.name in request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([])
    - message: an agent may not change this metadata
      reason: Forbidden
      expression: |-
        [object, oldObject].all(side, dyn(side).?metadata.orValue({}).all(key,
          dyn(object).?metadata[?key] == dyn(oldObject).?metadata[?key] || key in [
            'annotations',
            'generation',
            'managedFields',
            'labels']))
    - message: an agent may not change this label
      reason: Forbidden
      expression: |-
        [object, oldObject].all(side, dyn(side).metadata.?labels.orValue({}).all(key,
          dyn(object).metadata.?labels[?key] == dyn(oldObject).metadata.?labels[?key] || key in [
            'bootc.dev/managed',
            'node.kubernetes.io/exclude-from-external-load-balancers']))
    - message: an agent may not change this annotation
      reason: Forbidden
      expression: |-
        [object, oldObject].all(side, dyn(side).metadata.?annotations.orValue({}).all(key,
          dyn(object).metadata.?annotations[?key] == dyn(oldObject).metadata.?annotations[?key] ||
          (key.startsWith('hook.bootc.dev/') && !dyn(object).metadata.?annotations[?key].hasValue()) || key in [
            'karpenter.sh/do-not-disrupt',
            'karpenter.sh/do-not-repair',
            'cluster-autoscaler.kubernetes.io/scale-down-disabled',
            'bootc.dev/pool',
            'bootc.dev/phase',
            'bootc.dev/reason',
            'bootc.dev/subject',
            'bootc.dev/message',
            'bootc.dev/since',
            'bootc.dev/desired-image',
            'bootc.dev/booted-image',
            'bootc.dev/staged-image',
            'bootc.dev/rollback-image',
            'bootc.dev/booted-version',
            'bootc.dev/record']))
    - message: an agent may not change this part of the spec
      reason: Forbidden
      expression: |-
        [object, oldObject].all(side, dyn(side).?spec.orValue({}).all(key,
          dyn(object).?spec[?key] == dyn(oldObject).?spec[?key] || key in [
            'unschedulable',
            'taints']))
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
      expression: request.userInfo.username == 'system:serviceaccount:bootc-system:bootc-agent'
  validations:
    - message: an agent may change only its own NodeClaim
      reason: Forbidden
      expression: oldObject.?status.?nodeName.orValue('') in request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([])
    - message: an agent may not change this metadata
      reason: Forbidden
      expression: |-
        [object, oldObject].all(side, dyn(side).?metadata.orValue({}).all(key,
          dyn(object).?metadata[?key] == dyn(oldObject).?metadata[?key] || key in [
            'annotations',
            'generation',
            'managedFields']))
    - message: an agent may not change this annotation
      reason: Forbidden
      expression: |-
        [object, oldObject].all(side, dyn(side).metadata.?annotations.orValue({}).all(key,
          dyn(object).metadata.?annotations[?key] == dyn(oldObject).metadata.?annotations[?key] || key in [
            'bootc.dev/claim-record',
            'karpenter.sh/do-not-disrupt',
            'karpenter.sh/do-not-repair']))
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
      matchLabels: {kubernetes.io/metadata.name: "bootc-system"}
    resourceRules: [{apiGroups: [coordination.k8s.io], apiVersions: [v1], operations: [UPDATE], resources: [leases]}]
  matchConditions:
    - name: agent
      expression: request.userInfo.username == 'system:serviceaccount:bootc-system:bootc-agent'
  validations:
    - message: an agent may change only a slot that names its node
      reason: Forbidden
      expression: |-
        'bootc.dev/node-uid' in oldObject.metadata.?labels.orValue({}) &&
        oldObject.spec.?holderIdentity.orValue('') in request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([])
    - message: an agent may not change this metadata
      reason: Forbidden
      expression: |-
        [object, oldObject].all(side, dyn(side).?metadata.orValue({}).all(key,
          dyn(object).?metadata[?key] == dyn(oldObject).?metadata[?key] || key in [
            'annotations',
            'generation',
            'managedFields']))
    - message: an agent may not change this annotation
      reason: Forbidden
      expression: |-
        [object, oldObject].all(side, dyn(side).metadata.?annotations.orValue({}).all(key,
          dyn(object).metadata.?annotations[?key] == dyn(oldObject).metadata.?annotations[?key] || key in [
            'bootc.dev/fenced',
            'bootc.dev/outcome',
            'bootc.dev/image',
            'bootc.dev/workloads',
            'bootc.dev/excused']))
    - message: an agent may not change this part of the spec
      reason: Forbidden
      expression: |-
        [object, oldObject].all(side, dyn(side).?spec.orValue({}).all(key,
          dyn(object).?spec[?key] == dyn(oldObject).?spec[?key] || key in [
            'renewTime']))
    - message: an agent may not excuse itself
      reason: Forbidden
      expression: |-
        object.metadata.?annotations[?'bootc.dev/excused'] in
          [optional.none(), oldObject.metadata.?annotations[?'bootc.dev/excused']]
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
      expression: request.userInfo.username == 'system:serviceaccount:bootc-system:bootc-agent' && params.metadata.name == request.name
  validations:
    - message: an agent may evict only the pods of its own node
      reason: Forbidden
      expression: params.spec.?nodeName.orValue('') in request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([])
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
        ["bootc.dev/managed","node.kubernetes.io/exclude-from-external-load-balancers"].all(key,
          !(key in object.spec.nodeSelector.?matchLabels.orValue({})) &&
          object.spec.nodeSelector.?matchExpressions.orValue([]).all(term, term.key != key))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: bootc-agent-eviction}
spec:
  policyName: bootc-agent-eviction
  validationActions: [Deny]
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: bootc-agent-node}
spec: {policyName: bootc-agent-node, validationActions: [Deny]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: bootc-agent-nodeclaim}
spec: {policyName: bootc-agent-nodeclaim, validationActions: [Deny]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: bootc-agent-slot}
spec: {policyName: bootc-agent-slot, validationActions: [Deny]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: bootc-pool-selector}
spec: {policyName: bootc-pool-selector, validationActions: [Warn]}
