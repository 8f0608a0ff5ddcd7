{{- /* A release that held pools would wait for their rollouts, and its rollback would reboot nodes. */}}
{{- if .Values.pools }}
{{- fail "the chart no longer creates pools. Save them with `kubectl get bootcnodepools --output yaml`, manage them apart from this release, and take `pools` out of your values (`--set pools=null`). The upgrade leaves them as they are" }}
{{- end }}
