# On any cluster: list this folder under `components` in an application's kustomization, and each of its workloads
# gets this schedulerName, even one that named another. Put your release's name in the three patches.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Pod}
    patch: "- {op: add, path: /spec/schedulerName, value: my-scheduler}"
  - target: {group: apps|batch, kind: Deployment|StatefulSet|DaemonSet|ReplicaSet|Job}
    patch: "- {op: add, path: /spec/template/spec/schedulerName, value: my-scheduler}"
  - target: {kind: CronJob}
    patch: "- {op: add, path: /spec/jobTemplate/spec/template/spec/schedulerName, value: my-scheduler}"
