# On cluster.yaml, the Job preempts the batch pod, and one of the three web pods finds no room.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: urgent
value: 1000
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: 3
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      containers:
        - name: main
          image: example.com/web:1
          resources:
            requests: {cpu: 2500m, memory: 2Gi}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  template:
    spec:
      priorityClassName: urgent
      restartPolicy: Never
      containers:
        - name: main
          image: example.com/train:1
          resources:
            limits: {cpu: "2", memory: 16Gi, example.com/gpu: "1"}
