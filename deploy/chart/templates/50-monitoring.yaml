{{- /* The metrics are the coordinator's, so all this goes where it runs. */}}
{{- if ne .Values.mode "managed" }}
{{- $monitoring := .Values.monitoring }}
{{- if $monitoring.serviceMonitor.enabled }}
---
apiVersion: v1
kind: Service
metadata:
  name: bootc-coordinator-metrics
  namespace: {{ quote .Release.Namespace }}
  labels: {app.kubernetes.io/name: bootc-coordinator}
spec:
  clusterIP: None
  # A leader that is not Ready still has something to say.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: bootc-coordinator}
  ports: [{name: metrics, port: 8081}]
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: bootc-coordinator
  namespace: {{ quote .Release.Namespace }}
  labels: {{ toJson ($monitoring.serviceMonitor.labels | default dict) }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: bootc-coordinator}
  # The rules look back two minutes, which must hold several samples.
  endpoints: [{port: metrics, interval: 30s}]
{{- end }}
{{- if $monitoring.rules.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: bootc-rollout
  namespace: {{ quote .Release.Namespace }}
  labels: {{ toJson ($monitoring.rules.labels | default dict) }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: bootc-rollout-dashboard
  namespace: {{ quote .Release.Namespace }}
  labels: {{ toJson ($monitoring.dashboard.labels | default dict) }}
data:
  bootc-rollout.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
{{- end }}
