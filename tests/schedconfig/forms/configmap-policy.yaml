apiVersion: v1
kind: ConfigMap
data:
  config.yaml: |-
    apiVersion: kubescheduler.config.k8s.io/v1alpha1
    kind: KubeSchedulerConfiguration
  policy.cfg: >
    {
      "kind": "Policy",
      "apiVersion": "v1",
      "extenders": [
        {
          "urlPrefix": "https://gpu.test:443/scheduler/",
          "apiVersion": "v1beta1",
          "filterVerb": "predicates/gpu",
          "bindVerb": "",
          "enableHttps": true,
          "tlsConfig": {
            "caData": "UEVN"
          },
          "httpTimeout": 300000000000
        },
        {
          "urlPrefix": "http://storage.test",
          "prioritizeVerb": "prioritize",
          "weight": 5,
          "ignorable": true
        }
      ]
    }
