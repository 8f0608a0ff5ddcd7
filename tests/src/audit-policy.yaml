apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
omitManagedFields: true
rules:
  # The control plane's and the kubelets' chatter would cost more than the rest.
  - level: None
    users: [system:apiserver, system:kube-controller-manager, system:kube-scheduler]
  - level: None
    users: [testbed:kubelet]
    verbs: [get, list, watch]
  - level: None
    users: [testbed:kubelet]
    namespaces: [kube-node-lease]
  - level: None
    nonResourceURLs: [/readyz, /livez, /healthz]
  # What the daemons wrote, and what came of it. Never a Secret's body.
  - level: RequestResponse
    users: &daemons
      - system:serviceaccount:bootc-system:bootc-agent
      - system:serviceaccount:bootc-system:bootc-coordinator
    verbs: &writes [create, update, patch, delete]
    resources:
      - {group: "", resources: [nodes, pods/eviction]}
      - {group: karpenter.sh, resources: [nodeclaims]}
      - {group: node.bootc.dev, resources: [bootcnodepools, bootcnodepools/status]}
  - level: RequestResponse
    users: *daemons
    verbs: *writes
    namespaces: [bootc-system]
    resources:
      - {group: "", resources: [configmaps]}
      - {group: coordination.k8s.io, resources: [leases]}
  - level: Metadata
