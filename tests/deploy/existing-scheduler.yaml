# A scheduler that someone already runs, with an extender of their own.
apiVersion: v1
kind: Namespace
metadata:
  name: gpu
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: gpu-scheduler, namespace: gpu}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: gpu-scheduler}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: system:kube-scheduler}
subjects:
  - {kind: ServiceAccount, name: gpu-scheduler, namespace: gpu}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: gpu-scheduler-volumes}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: system:volume-scheduler}
subjects:
  - {kind: ServiceAccount, name: gpu-scheduler, namespace: gpu}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: gpu-scheduler, namespace: gpu}
data:
  config.yaml: |
    apiVersion: kubescheduler.config.k8s.io/v1
    kind: KubeSchedulerConfiguration
    leaderElection:
      leaderElect: false
    profiles:
      - schedulerName: gpu-scheduler
    extenders:
      - urlPrefix: http://127.0.0.1:8888/gpu
        filterVerb: filter
        nodeCacheCapable: true
        httpTimeout: 30s
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: gpu-scheduler, namespace: gpu}
spec:
  replicas: 1
  selector:
    matchLabels: {app: gpu-scheduler}
  template:
    metadata:
      labels: {app: gpu-scheduler}
    spec:
      serviceAccountName: gpu-scheduler
      containers:
        - name: kube-scheduler
          image: kube-scheduler
          command:
            - kube-scheduler
            - --config=/etc/scheduler/config.yaml
            - --secure-port=0
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: config, mountPath: /etc/scheduler, readOnly: true}
      volumes:
        - name: config
          configMap: {name: gpu-scheduler}
