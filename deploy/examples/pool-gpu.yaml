# Long jobs that must not be interrupted, and a driver that must work before the next one starts.
apiVersion: node.bootc.dev/v1alpha1
kind: BootcNodePool
metadata:
  name: gpu
spec:
  nodeSelector:
    matchLabels: {role: gpu}
  image:
    ref: registry.example/os:stable
  rollout:
    maxUnavailable: 2
    approval: Manual
    canary: {nodes: 1, soak: 4h}
  drain:
    waitForBudgets: true
    blockingPods:
      matchLabels: {job: training}
  health:
    units: [nvidia-persistenced.service]
  hooks:
    afterBoot: [smoke]
