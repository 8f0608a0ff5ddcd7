apiVersion: node.bootc.dev/v1alpha1
kind: BootcNodePool
metadata:
  name: workers
spec:
  nodeSelector:
    matchLabels: {role: worker}
  image:
    ref: registry.example/os:stable
