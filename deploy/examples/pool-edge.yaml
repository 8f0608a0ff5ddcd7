# One node, and nobody on site: its pods have nowhere to go, and it must come back by itself.
apiVersion: node.bootc.dev/v1alpha1
kind: BootcNodePool
metadata:
  name: edge
spec:
  nodeSelector: {}
  image:
    ref: registry.example/os:stable
    minAge: 3d
  rollout:
    rebootTimeoutSeconds: 900
    windows:
      - {start: "2:00", end: "5:00", timeZone: America/Chicago}
  drain: {mode: Skip}
