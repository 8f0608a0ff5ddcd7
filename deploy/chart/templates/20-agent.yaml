{{- if ne .Values.mode "management" }}
{{- $agent := .Values.agent }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: bootc-agent
  namespace: {{ quote .Release.Namespace }}
  labels: {app.kubernetes.io/name: bootc-agent}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: bootc-agent}
  updateStrategy:
    type: RollingUpdate
    # Dead nodes count against it, and an agent loses nothing by a restart.
    rollingUpdate: {maxUnavailable: {{ toJson $agent.maxUnavailable }}}
  template:
    metadata:
      labels: {app.kubernetes.io/name: bootc-agent}
      {{- with $agent.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: bootc-agent
      {{- include "bootc.placement" (list . $agent) }}
      {{- with $agent.tolerations }}
      tolerations: {{- toYaml . | nindent 8 }}
      {{- end }}
      # It must start on a gated node, before the pod network is up.
      hostNetwork: true
      # PID 1 is its way into the host's mount namespace.
      hostPID: true
      containers:
        - name: agent
          image: {{ include "bootc.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [/bootc-agent]
          {{- with $agent.extraArgs }}
          args: {{ toJson . }}
          {{- end }}
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: BOOTC_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: BOOTC_HEALTH_PROBE_BIND_ADDRESS, value: "127.0.0.1:{{ $agent.probePort }}"}
            - {name: BOOTC_LOG_FORMAT, value: {{ .Values.logFormat }}}
            {{- range $agent.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          securityContext: {privileged: true, readOnlyRootFilesystem: true, runAsUser: 0}
          {{- with $agent.resources }}
          resources: {{- toYaml . | nindent 12 }}
          {{- end }}
          livenessProbe:
            httpGet: {host: 127.0.0.1, port: {{ $agent.probePort }}, path: /healthz}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {host: 127.0.0.1, port: {{ $agent.probePort }}, path: /readyz}
            timeoutSeconds: 5
{{- end }}
