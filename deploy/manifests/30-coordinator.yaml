apiVersion: apps/v1
kind: Deployment
metadata: {name: bootc-coordinator, namespace: bootc-system}
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: bootc-coordinator}
  template:
    metadata:
      labels: {app.kubernetes.io/name: bootc-coordinator}
    spec:
      serviceAccountName: bootc-coordinator
      priorityClassName: system-cluster-critical
      nodeSelector: {kubernetes.io/os: linux}
      # It must start when every node is still gated. It must not tolerate a
      # cordon, or it would come back to the node that is evicting it.
      tolerations: [{key: bootc.dev/os-not-ready, operator: Exists, effect: NoSchedule}]
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: bootc-coordinator}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: coordinator
          image: bootc-rollout:0.1.0
          command: [/bootc-coordinator]
          env:
            - {name: BOOTC_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: BOOTC_HEALTH_PROBE_BIND_ADDRESS, value: ":8081"}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
          resources:
            requests: {cpu: 10m, memory: 64Mi}
            limits: {memory: 256Mi}
          livenessProbe:
            httpGet: {port: 8081, path: /healthz}
          readinessProbe:
            httpGet: {port: 8081, path: /readyz}
