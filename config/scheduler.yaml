# For kube-scheduler: `kube-scheduler --config scheduler.yaml`. It asks kube-extender on the same host or in the same pod.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration

# Outside a pod, also set clientConnection.kubeconfig.

# By default kube-scheduler offers a sample of the nodes, and looks no further if an extender rejects all of it.
percentageOfNodesToScore: 100

extenders:
  - urlPrefix: http://127.0.0.1:8888
    filterVerb: filter
    prioritizeVerb: prioritize
    preemptVerb: preempt
    bindVerb: bind
    weight: 2 # The extender's best node gains 100 times this, like that of a built-in plugin.
    # Names only. Whole nodes are far slower, and kube-scheduler 1.34 then scores them as if they were empty.
    nodeCacheCapable: true
    httpTimeout: 30s # Longer than any wait in a permit hook.
