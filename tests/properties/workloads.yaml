# Controllers, a Service, and a pod that must preempt past a budget.
{apiVersion: v1, kind: Node, metadata: {name: a, labels: {topology.kubernetes.io/zone: a}}, status: {allocatable: {cpu: "4", pods: "9"}}}
---
{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: urgent}, value: 100}
---
{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {selector: {app: web}}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: old}
spec: {minAvailable: 50%, selector: {matchLabels: {app: old}}}
---
apiVersion: v1
kind: Pod
metadata: {name: old, labels: {app: old}}
spec: {nodeName: a, containers: [{name: main, image: pause, resources: {requests: {cpu: "3"}}}]}
status: {phase: Running, startTime: "2024-01-01T00:00:00Z"}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 2
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      priorityClassName: urgent
      containers: [{name: main, image: nginx, resources: {requests: {cpu: 1500m}}}]
---
apiVersion: batch/v1
kind: Job
metadata: {name: report}
spec:
  parallelism: 1
  template:
    spec: {containers: [{name: main, image: pause}]}
