apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: workers
spec:
  template:
    metadata:
      labels: {role: worker}
    spec:
      startupTaints:
        - {key: bootc.dev/os-not-ready, effect: NoSchedule}
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: bootc}
      requirements:
        - {key: kubernetes.io/os, operator: In, values: [linux]}
  disruption:
    # A drained node is empty. With 0s it is consolidated as soon as it has updated.
    consolidateAfter: 10m
