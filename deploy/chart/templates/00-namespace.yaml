{{- if .Values.namespace.create }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ quote .Release.Namespace }}
  labels:
    {{- if eq .Values.mode "management" }}
    pod-security.kubernetes.io/enforce: restricted
    {{- else }}
    # The agent is privileged: it runs bootc on the host.
    pod-security.kubernetes.io/enforce: privileged
    {{- end }}
{{- end }}
