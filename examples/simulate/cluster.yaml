# Three small nodes. A batch pod of low priority fills the one with the GPU.
apiVersion: v1
kind: Node
metadata:
  name: node-a
  labels:
    topology.kubernetes.io/zone: east
status:
  capacity: {cpu: "4", memory: 16Gi}
---
apiVersion: v1
kind: Node
metadata:
  name: node-b
  labels:
    topology.kubernetes.io/zone: west
status:
  capacity: {cpu: "4", memory: 16Gi}
---
apiVersion: v1
kind: Node
metadata:
  name: node-gpu
  labels:
    topology.kubernetes.io/zone: west
status:
  capacity: {cpu: "4", memory: 32Gi, example.com/gpu: "1"}
---
apiVersion: v1
kind: Pod
metadata:
  name: backfill
spec:
  nodeName: node-gpu
  containers:
    - name: main
      image: example.com/backfill:1
      resources:
        requests: {cpu: "4", memory: 8Gi}
