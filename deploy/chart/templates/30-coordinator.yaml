{{- if ne .Values.mode "managed" }}
{{- $coordinator := .Values.coordinator }}
{{- $registry := .Values.registry }}
{{- $cas := $registry.extraCAs }}
{{- $hasCAs := or $cas.pem $cas.configMap }}
{{- $management := eq .Values.mode "management" }}

{{- $annotations := deepCopy ($coordinator.podAnnotations | default dict) }}
{{- $mirrors := list }}
{{- range $from, $to := $registry.mirrors }}
{{- $mirrors = append $mirrors (printf "%s=%s" $from $to) }}
{{- end }}
{{- $helpers := list }}
{{- range $host, $helper := $registry.credentialHelpers }}
{{- $helpers = append $helpers (printf "%s=%s" $host $helper) }}
{{- end }}
{{- $root := $registry.sigstoreTrustedRoot }}
{{- /* Those that are empty are left out. */}}
{{- $env := dict
  "BOOTC_HEALTH_PROBE_BIND_ADDRESS" ":8081"
  "BOOTC_LOG_FORMAT" .Values.logFormat
  "BOOTC_INSTALL_CRD" (toString .Values.crd.install)
  "BOOTC_ALLOW_INSECURE_REGISTRY" $registry.allowInsecure
  "BOOTC_PULL_SECRET_NAMESPACES" (join "," .Values.pullSecretNamespaces)
  "BOOTC_REGISTRY_MIRRORS" (join "," $mirrors)
  "BOOTC_CREDENTIAL_HELPERS" (join "," $helpers)
  "BOOTC_SIGSTORE_TRUSTED_ROOT" (and $root "/etc/sigstore/trusted_root.json")
  "HTTPS_PROXY" $registry.proxy.httpsProxy
  "HTTP_PROXY" $registry.proxy.httpProxy
  "NO_PROXY" $registry.proxy.noProxy }}
{{- if $hasCAs }}
{{- /* Either variable turns the default off, so the public CAs are named too. */}}
{{- $env = merge $env (dict "SSL_CERT_DIR" "/etc/extra-cas" "SSL_CERT_FILE" "/etc/ssl/certs/ca-certificates.crt") }}
{{- end }}
{{- if $management }}
{{- $env = merge $env (dict
  "BOOTC_NAMESPACE" .Values.management.managedNamespace
  "BOOTC_KUBECONFIG" (print "/etc/managed/" .Values.management.kubeconfigSecret.key)
  "BOOTC_LEADER_ELECTION_KUBECONFIG" "in-cluster") }}
{{- end }}
{{- with $cas.pem }}
{{- $_ := set $annotations "checksum/extra-cas" (sha256sum .) }}
apiVersion: v1
kind: ConfigMap
metadata: {name: bootc-extra-cas, namespace: {{ quote $.Release.Namespace }}}
data:
  bootc-extra-cas.crt: {{ quote . }}
---
{{- end }}
{{- with $root }}
apiVersion: v1
kind: ConfigMap
metadata: {name: bootc-sigstore, namespace: {{ quote $.Release.Namespace }}}
data:
  trusted_root.json: {{ quote (trimPrefix "\ufeff" .) }}
---
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: bootc-coordinator
  namespace: {{ quote .Release.Namespace }}
  labels: {app.kubernetes.io/name: bootc-coordinator}
spec:
  # No disruption budget: a drain must always be able to evict both.
  replicas: {{ $coordinator.replicas }}
  selector:
    matchLabels: {app.kubernetes.io/name: bootc-coordinator}
  template:
    metadata:
      labels: {app.kubernetes.io/name: bootc-coordinator{{ range $key, $value := $coordinator.podLabels }}, {{ quote $key }}: {{ quote $value }}{{ end }}}
      {{- with $annotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: bootc-coordinator
      dnsPolicy: {{ $coordinator.dnsPolicy }}
      {{- include "bootc.placement" (list . $coordinator) }}
      # It must start when every node is still gated. It must not tolerate a
      # cordon, or it would come back to the node that is evicting it.
      tolerations:
        - {key: bootc.dev/os-not-ready, operator: Exists, effect: NoSchedule}
        {{- range $coordinator.tolerations }}
        {{- if and (has (.key | default "") (list "" "node.kubernetes.io/unschedulable")) (has (.effect | default "") (list "" "NoSchedule")) }}
        {{- fail "coordinator.tolerations must not tolerate a cordon, or no drain of its node could end; name each taint's key" }}
        {{- end }}
        - {{ toJson . }}
        {{- end }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {app.kubernetes.io/name: bootc-coordinator}
      securityContext:
        runAsNonRoot: true
        {{- with $coordinator.runAsUser }}
        runAsUser: {{ int64 . }}
        {{- end }}
        seccompProfile: {type: RuntimeDefault}
      {{- with $coordinator.initContainers }}
      initContainers: {{ toJson . }}
      {{- end }}
      containers:
        - name: coordinator
          image: {{ include "bootc.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [/bootc-coordinator]
          {{- with $coordinator.extraArgs }}
          args: {{ toJson . }}
          {{- end }}
          env:
            - {name: {{ ternary "BOOTC_LEADER_ELECTION_NAMESPACE" "BOOTC_NAMESPACE" $management }}, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            {{- range $name, $value := $env }}
            {{- if $value }}
            - {name: {{ $name }}, value: {{ quote $value }}}
            {{- end }}
            {{- end }}
            {{- range $coordinator.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
          {{- with $coordinator.resources }}
          resources: {{- toYaml . | nindent 12 }}
          {{- end }}
          livenessProbe:
            httpGet: {port: 8081, path: /healthz}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {port: 8081, path: /readyz}
            timeoutSeconds: 5
      {{- if or $hasCAs $management $root $coordinator.extraVolumes }}
          volumeMounts:
            {{- if $hasCAs }}
            - {name: extra-cas, mountPath: /etc/extra-cas, readOnly: true}
            {{- end }}
            {{- if $management }}
            - {name: managed, mountPath: /etc/managed, readOnly: true}
            {{- end }}
            {{- if $root }}
            - {name: sigstore, mountPath: /etc/sigstore, readOnly: true}
            {{- end }}
            {{- range $coordinator.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        {{- if $root }}
        - {name: sigstore, configMap: {name: bootc-sigstore}}
        {{- end }}
        {{- range $coordinator.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
        {{- if $hasCAs }}
        - name: extra-cas
          projected:
            sources:
              {{- range compact (list (and $cas.pem "bootc-extra-cas") $cas.configMap) }}
              - configMap: {name: {{ quote . }}}
              {{- end }}
        {{- end }}
        {{- if $management }}
        - name: managed
          secret:
            secretName: {{ required "mode=management needs management.kubeconfigSecret.name" .Values.management.kubeconfigSecret.name | quote }}
            # A hosted control plane may write it later.
            optional: true
        {{- end }}
      {{- end }}
{{- end }}
