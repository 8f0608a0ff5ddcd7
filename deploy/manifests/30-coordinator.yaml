# Generated from deploy/chart by `make generate`.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: bootc-coordinator
  namespace: "bootc-system"
  labels: {app.kubernetes.io/name: bootc-coordinator}
spec:
  # No disruption budget: a drain must always be able to evict both.
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: bootc-coordinator}
  template:
    metadata:
      labels: {app.kubernetes.io/name: bootc-coordinator}
    spec:
      serviceAccountName: bootc-coordinator
      dnsPolicy: ClusterFirst
      nodeSelector:
        kubernetes.io/os: linux
      priorityClassName: system-cluster-critical
      # It must start when every node is still gated. It must not tolerate a
      # cordon, or it would come back to the node that is evicting it.
      tolerations:
        - {key: bootc.dev/os-not-ready, operator: Exists, effect: NoSchedule}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {app.kubernetes.io/name: bootc-coordinator}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: coordinator
          image: "bootc-rollout:0.1.0"
          imagePullPolicy: IfNotPresent
          command: [/bootc-coordinator]
          env:
            - {name: BOOTC_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: BOOTC_HEALTH_PROBE_BIND_ADDRESS, value: ":8081"}
            - {name: BOOTC_INSTALL_CRD, value: "true"}
            - {name: BOOTC_LOG_FORMAT, value: "text"}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
          resources:
            limits:
              memory: 256Mi
            requests:
              cpu: 50m
              memory: 64Mi
          livenessProbe:
            httpGet: {port: 8081, path: /healthz}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {port: 8081, path: /readyz}
            timeoutSeconds: 5
