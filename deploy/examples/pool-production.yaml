# Follows a moving tag. A bad image costs one node, which comes back by itself.
apiVersion: node.bootc.dev/v1alpha1
kind: BootcNodePool
metadata:
  name: production
spec:
  nodeSelector:
    matchLabels: {role: worker}
  image:
    ref: registry.example/os:stable
    minAge: 24h
  rollout:
    maxUnavailable: "10%"
    stagingSpread: 30m
    settle: 2m
    topologyKey: topology.kubernetes.io/zone
    canary: {nodes: 1, soak: 1h}
    windows:
      - {days: [Mon-Thu], start: "9:00", end: "16:00", timeZone: Europe/Berlin}
  drain:
    loadBalancerDelay: 30s
  health:
    units: [kubelet.service]
    prometheus:
      url: http://prometheus.monitoring:9090
      query: ALERTS{severity="critical",alertstate="firing"}
  rollback: {pool: true}
  join: {timeout: 8m, onTimeout: Admit}
