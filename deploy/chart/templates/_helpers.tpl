{{/* Names do not follow the release's: the daemons find each other by them, and a cluster has one installation. */}}

{{- define "bootc.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}{{ with .Values.image.digest }}@{{ . }}{{ end }}
{{- end }}

{{/* The fields that both pods take from values: (list $ .Values.agent). */}}
{{- define "bootc.placement" -}}
{{- $fields := merge (pick (last .) "nodeSelector" "affinity" "priorityClassName") (pick (first .).Values "imagePullSecrets") }}
{{- range $key, $value := $fields }}
{{- if $value }}
{{- dict $key $value | toYaml | nindent 6 }}
{{- end }}
{{- end }}
{{- end }}

{{/* Binds a role to the ServiceAccount: (list $ KIND ROLE NAMESPACE ACCOUNT). */}}
{{- define "bootc.binding" -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ index . 1 }}Binding
metadata: {name: {{ index . 2 }}{{ with index . 3 }}, namespace: {{ quote . }}{{ end }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ index . 1 }}, name: {{ index . 2 }}}
subjects: [{kind: ServiceAccount, name: {{ index . 4 }}, namespace: {{ quote (first .).Release.Namespace }}}]
{{- end }}

{{/* CEL: a map differs from what it was in no key but these: (list PATH KEY...). Those under a KEY that ends in / may only go. */}}
{{- define "bootc.changesOnly" -}}
{{- $path := first . -}}
[object, oldObject].all(side, dyn(side).{{ $path }}.orValue({}).all(key,
  dyn(object).{{ $path }}[?key] == dyn(oldObject).{{ $path }}[?key]
  {{- $keys := rest . }}
  {{- range rest . }}{{ if hasSuffix "/" . }}{{ $keys = without $keys . }} ||
  (key.startsWith('{{ . }}') && !dyn(object).{{ $path }}[?key].hasValue())
  {{- end }}{{ end }}
  {{- with $keys }} || key in [
  {{- range $index, $key := . }}{{ if $index }},{{ end }}
    '{{ $key }}'
  {{- end }}]
  {{- end }}))
{{- end }}

{{/* A policy's rule: (list MESSAGE PATH KEY...). */}}
{{- define "bootc.rule" -}}
- message: {{ first . }}
  reason: Forbidden
  expression: |-
    {{- include "bootc.changesOnly" (rest .) | nindent 4 }}
{{- end }}
