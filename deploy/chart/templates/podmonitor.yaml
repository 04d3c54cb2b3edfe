{{- if .Values.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ quote .Release.Name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{ mergeOverwrite (include "kube-extender.selector" . | fromYaml) (.Values.podMonitor.labels | default dict) | toJson }}
spec:
  selector:
    matchLabels: { {{- include "kube-extender.selector" . -}} }
  podMetricsEndpoints:
    - {port: probes, path: /metrics, interval: {{ .Values.podMonitor.interval }}}
{{- end }}
