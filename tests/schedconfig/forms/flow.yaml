apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
extenders: [
  {urlPrefix: "https://gpu.test:443/scheduler/", enableHTTPS: true, filterVerb: predicates/gpu, # GPUs
   httpTimeout: 300s, tlsConfig: {caData: UEVN}},
  {urlPrefix: 'http://storage.test', prioritizeVerb: prioritize, weight: 5, ignorable: true},
]
