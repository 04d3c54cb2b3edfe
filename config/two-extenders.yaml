# A kube-scheduler that asks two extenders of other people's. To record their calls, see docs/proxy.md.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration

# Outside a pod, also set clientConnection.kubeconfig.

# By default kube-scheduler offers a sample of the nodes, and looks no further if an extender rejects all of it.
percentageOfNodesToScore: 100

extenders:
  # Shares GPUs. It is asked only about pods that request its resource, and it binds them.
  - urlPrefix: http://gpu-sharing.example.com:12345/scheduler
    filterVerb: filter
    bindVerb: bind
    nodeCacheCapable: true
    managedResources:
      - name: example.com/gpu-memory
        ignoredByScheduler: true

  # Prefers nodes with room for the pod's volumes, over mutual TLS.
  - urlPrefix: "https://storage.example.com:9443/"
    filterVerb: predicates/capacity
    prioritizeVerb: priorities/capacity
    weight: 5
    enableHTTPS: true
    tlsConfig:
      caFile: /etc/storage-extender/ca.crt
      certFile: /etc/storage-extender/client.crt
      keyFile: /etc/storage-extender/client.key
    httpTimeout: 10s
    nodeCacheCapable: true
    ignorable: true # Pods are still scheduled while it is down.
