# All that the sidecar needs besides the cluster's own roles. Newer releases have it in system:kube-scheduler.
- apiGroups: [storage.k8s.io]
  resources: [volumeattachments]
  verbs: [list, watch]
