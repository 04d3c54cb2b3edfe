# Größe: comments, quotes and odd spacing must survive ✓ 😀
apiVersion:   kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
- schedulerName: 'default-scheduler'
  percentageOfNodesToScore: 10   # small
extenders:
-   enableHTTPS: yes
    urlPrefix: "https://gpu.test:443/scheduler/"   # GPUs
    filterVerb: 'predicates/gpu'
    preemptVerb: ""
    tlsConfig:
        # inline
        caData: |
          UEVN

    httpTimeout: 5m0s

# storage
-   urlPrefix: http://storage.test
    prioritizeVerb: prioritize
    weight: 5
    ignorable: on
    tlsConfig:
