# Generated from deploy/chart by `make generate`.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: bootc-agent
  namespace: "bootc-system"
  labels: {app.kubernetes.io/name: bootc-agent}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: bootc-agent}
  updateStrategy:
    type: RollingUpdate
    # Dead nodes count against it, and an agent loses nothing by a restart.
    rollingUpdate: {maxUnavailable: "100%"}
  template:
    metadata:
      labels: {app.kubernetes.io/name: bootc-agent}
    spec:
      serviceAccountName: bootc-agent
      nodeSelector:
        kubernetes.io/os: linux
      priorityClassName: system-node-critical
      tolerations:
        - operator: Exists
      # It must start on a gated node, before the pod network is up.
      hostNetwork: true
      # PID 1 is its way into the host's mount namespace.
      hostPID: true
      containers:
        - name: agent
          image: "bootc-rollout:0.1.0"
          imagePullPolicy: IfNotPresent
          command: [/bootc-agent]
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: BOOTC_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: BOOTC_HEALTH_PROBE_BIND_ADDRESS, value: "127.0.0.1:9471"}
            - {name: BOOTC_LOG_FORMAT, value: text}
          securityContext: {privileged: true, readOnlyRootFilesystem: true, runAsUser: 0}
          resources:
            limits:
              memory: 128Mi
            requests:
              cpu: 5m
              memory: 16Mi
          livenessProbe:
            httpGet: {host: 127.0.0.1, port: 9471, path: /healthz}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {host: 127.0.0.1, port: 9471, path: /readyz}
            timeoutSeconds: 5
