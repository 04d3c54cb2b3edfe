{
	"apiVersion": "kubescheduler.config.k8s.io/v1",
	"kind": "KubeSchedulerConfiguration",
	"extenders": [
		{
			"urlPrefix": "https://gpu.test:443/scheduler/",
			"filterVerb": "predicates/gpu",
			"enableHTTPS": true,
			"tlsConfig": {
				"caData": "UEVN"
			},
			"httpTimeout": "5m0s"
		},
		{
			"urlPrefix": "http://storage.test",
			"prioritizeVerb": "prioritize",
			"weight": 5,
			"ignorable": true
		}
	]
}
