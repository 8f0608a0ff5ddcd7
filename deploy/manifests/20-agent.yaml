apiVersion: apps/v1
kind: DaemonSet
metadata: {name: bootc-agent, namespace: bootc-system}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: bootc-agent}
  template:
    metadata:
      labels: {app.kubernetes.io/name: bootc-agent}
    spec:
      serviceAccountName: bootc-agent
      priorityClassName: system-node-critical
      nodeSelector: {kubernetes.io/os: linux}
      # It must start on a gated node, before the pod network is up.
      tolerations: [{operator: Exists}]
      hostNetwork: true
      # PID 1 is its way into the host's mount namespace.
      hostPID: true
      containers:
        - name: agent
          image: bootc-rollout:0.1.0
          command: [/bootc-agent]
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: BOOTC_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
          securityContext: {privileged: true, readOnlyRootFilesystem: true, runAsUser: 0}
          resources:
            requests: {cpu: 5m, memory: 16Mi}
            # `bootc status` runs as its child; pulls do not.
            limits: {memory: 128Mi}
          livenessProbe:
            httpGet: {host: 127.0.0.1, port: 9471, path: /healthz}
          readinessProbe:
            httpGet: {host: 127.0.0.1, port: 9471, path: /readyz}
