# The scheduler is the first container. Ours see its files at the same paths: the config, and the TLS files that it names.
- {op: test, path: /spec/template/spec/initContainers/0/name, value: rewrite-config}
- op: copy
  from: /spec/template/spec/containers/0/volumeMounts
  path: /spec/template/spec/initContainers/0/volumeMounts
- op: copy
  from: /spec/template/spec/containers/0/volumeMounts
  path: /spec/template/spec/initContainers/1/volumeMounts

- op: add
  path: /spec/template/spec/initContainers/0/volumeMounts/-
  value: {name: kube-extender-config, mountPath: /run/kube-extender}
- op: add
  path: /spec/template/spec/initContainers/1/volumeMounts/-
  value: {name: kube-extender-config, mountPath: /run/kube-extender, readOnly: true}
- op: add
  path: /spec/template/spec/initContainers/1/volumeMounts/-
  value: {name: kube-extender-log, mountPath: /var/lib/kube-extender}
- op: add
  path: /spec/template/spec/containers/0/volumeMounts/-
  value: {name: kube-extender-config, mountPath: /run/kube-extender, readOnly: true}

# Ours go last, since one of the pod's own init containers may write the config.
- {op: move, from: /spec/template/spec/initContainers/0, path: /spec/template/spec/initContainers/-}
- {op: move, from: /spec/template/spec/initContainers/0, path: /spec/template/spec/initContainers/-}
