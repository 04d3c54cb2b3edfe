apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
extenders:
  - urlPrefix: https://gpu.test:443/scheduler/
    filterVerb: predicates/gpu
    enableHTTPS: &on true
    tlsConfig: {caData: UEVN}
    httpTimeout: 5m
  - <<: {urlPrefix: "http://storage.test", prioritizeVerb: prioritize}
    weight: 5
    ignorable: *on
