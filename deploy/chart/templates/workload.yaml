{{- $persistence := .Values.persistence -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "kube-extender.metadata" (list . .Release.Name) | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { {{- include "kube-extender.selector" . -}} }
---
apiVersion: apps/v1
kind: {{ ternary "StatefulSet" "Deployment" $persistence.enabled }}
metadata:
  {{- include "kube-extender.metadata" (list . .Release.Name) | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: { {{- include "kube-extender.selector" . -}} }
  {{- if $persistence.enabled }}
  serviceName: {{ quote .Release.Name }}
  podManagementPolicy: Parallel # With OrderedReady, a replica whose plugin does not load would block the fix too.
  volumeClaimTemplates:
    - metadata: {name: log}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: {{ $persistence.size }}}
        {{- with $persistence.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
  {{- else }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0} # A plugin that does not load stops the rollout, and nothing else.
  {{- end }}
  template:
    metadata:
      labels: { {{- include "kube-extender.selector" . -}} }
      annotations:
        {{- mergeOverwrite (dict "prometheus.io/scrape" "true" "prometheus.io/port" "8889") (.Values.podAnnotations | default dict) | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ quote .Release.Name }}
      {{- range $field, $value := pick .Values "priorityClassName" "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
      {{- if $value }}
      {{ $field }}: {{ toJson $value }}
      {{- end }}
      {{- end }}
      enableServiceLinks: false # A Service named kube-extender would set KUBE_EXTENDER_* variables.
      terminationGracePeriodSeconds: 45
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { {{- include "kube-extender.selector" . -}} }
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
        {{- if $persistence.enabled }}
        fsGroup: 65532 # A new disk belongs to root.
        fsGroupChangePolicy: OnRootMismatch
        {{- end }}
      {{- if eq .Values.mode "sidecar" }}
      # As an init container that keeps running, it has synced before kube-scheduler starts, and stops after it.
      initContainers:
        - {{ include "kube-extender.container" . | indent 10 | trim }}
      containers:
        - {{ include "kube-extender.kubeScheduler" . | indent 10 | trim }}
      {{- else }}
      containers:
        - {{ include "kube-extender.container" . | indent 10 | trim }}
      {{- end }}
      volumes:
        {{- if eq .Values.mode "sidecar" }}
        - name: scheduler
          configMap: {name: {{ include "kube-extender.schedulerConfigName" . }}}
        {{- end }}
        - name: plugins
          configMap: {name: {{ include "kube-extender.pluginsName" . }}}
        {{- if not $persistence.enabled }}
        - name: log
          emptyDir: {sizeLimit: {{ regexFind "[0-9]+" .Values.log.maxSize | atoi | mul 2 }}{{ trunc -2 .Values.log.maxSize }}}
        {{- end }}
        {{- with .Values.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
