# For kube-scheduler: `kube-scheduler --config scheduler.yaml`.
# It asks `kube-extender serve --decide` on the same host or in the same pod.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration

# Outside a pod, also set clientConnection.kubeconfig.

# The best of all nodes. Without this a pod gets the best of a sample, which is faster in a large cluster.
percentageOfNodesToScore: 100

extenders: # Ours goes last, since it leaves a later filter only one node.
  - urlPrefix: http://127.0.0.1:8888
    filterVerb: filter
    preemptVerb: preempt
    bindVerb: bind # For the hooks from reserve on. If no plugin has any, leaving it out is faster.
    nodeCacheCapable: true # Names only. Whole nodes are far slower.
    httpTimeout: 30s # Longer than any wait in a permit hook.
