apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "kube-extender.metadata" (list . (include "kube-extender.pluginsName" .)) | nindent 2 }}
immutable: true
{{- /* To the API server, an empty map that is applied again is a change. */}}
{{- with include "kube-extender.files" . | fromYaml }}
binaryData:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- if eq .Values.mode "sidecar" }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "kube-extender.metadata" (list . (include "kube-extender.schedulerConfigName" .)) | nindent 2 }}
immutable: true
data:
  scheduler.yaml: |
    {{- include "kube-extender.schedulerConfig" . | nindent 4 }}
{{- end }}
