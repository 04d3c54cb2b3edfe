apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "kube-extender.metadata" (list . (include "kube-extender.pluginsName" .)) | nindent 2 }}
immutable: true
binaryData:
  {{- include "kube-extender.files" . | nindent 2 }}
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
