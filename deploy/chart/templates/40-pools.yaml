{{- /*
Helm refuses a release with an object whose kind is not served yet. So in a cluster without the CRD,
the CRD and the pools are hooks, and the next upgrade adopts the pools by their ownership metadata.
A crds/ folder would not do: Helm 4 applies it over bootc-operator's CRD, or over a newer one of ours.
*/}}
{{- if and .Values.pools (eq .Values.mode "management") }}
{{- fail "pools belong in the managed cluster: set them in the release with mode=managed" }}
{{- end }}
{{- $own := dict "helm.sh/resource-policy" "keep" "meta.helm.sh/release-name" .Release.Name "meta.helm.sh/release-namespace" .Release.Namespace }}
{{- if and .Values.pools .Values.crd.install (not (.Capabilities.APIVersions.Has "node.bootc.dev/v1alpha1/BootcNodePool")) }}
{{- /* The default policy would delete the object before creating it. */}}
{{- $policy := dict "helm.sh/hook-delete-policy" "hook-failed" }}
{{- $own = merge $own $policy (dict "helm.sh/hook" "post-install,post-upgrade") }}
{{- $crd := .Files.Get "files/crd.yaml" | fromYaml }}
{{- $_ := merge $crd.metadata.annotations $policy (dict "helm.sh/hook" "pre-install,pre-upgrade") }}
{{ toYaml $crd }}
{{- end }}
{{- range $name, $pool := .Values.pools }}
---
apiVersion: node.bootc.dev/v1alpha1
kind: BootcNodePool
metadata:
  name: {{ quote $name }}
  labels: {{- merge (dict "app.kubernetes.io/managed-by" $.Release.Service) ($pool.labels | default dict) | toYaml | nindent 4 }}
  # Kept, because a pool that is deleted along with the coordinator would keep its finalizer for ever.
  annotations: {{- merge (dict) $own ($pool.annotations | default dict) | toYaml | nindent 4 }}
spec: {{- toYaml $pool.spec | nindent 2 }}
{{- end }}
