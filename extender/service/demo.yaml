# The cluster of `kube-extender serve --demo`: three uneven zones, and a node in none.
apiVersion: v1
kind: List
items:
  - kind: Node
    apiVersion: v1
    metadata:
      name: node-a1
      labels: {kubernetes.io/hostname: node-a1, topology.kubernetes.io/zone: zone-a, example.com/heat: "35", disk: ssd}
    status: &room
      allocatable: {cpu: "8", memory: 32Gi, pods: "110"}
  - kind: Node
    apiVersion: v1
    metadata:
      name: node-a2
      labels: {kubernetes.io/hostname: node-a2, topology.kubernetes.io/zone: zone-a, example.com/heat: "90"}
    status: *room
  - kind: Node
    apiVersion: v1
    metadata:
      name: node-b1
      labels: {kubernetes.io/hostname: node-b1, topology.kubernetes.io/zone: zone-b, example.com/heat: "60"}
    status: *room
  - kind: Node
    apiVersion: v1
    metadata:
      name: node-b2
      labels: {kubernetes.io/hostname: node-b2, topology.kubernetes.io/zone: zone-b, example.com/heat: "20", disk: ssd}
    status: *room
  - kind: Node
    apiVersion: v1
    metadata:
      name: node-c1
      labels: {kubernetes.io/hostname: node-c1, topology.kubernetes.io/zone: zone-c, example.com/heat: "45"}
    status: *room
  - kind: Node
    apiVersion: v1
    metadata:
      name: node-edge
      labels: {kubernetes.io/hostname: node-edge}
    status: *room

  - kind: Pod
    apiVersion: v1
    metadata: {name: web-0, labels: {app: web}}
    spec:
      nodeName: node-a1
      containers: &web
        - {name: web, image: nginx, resources: {requests: {cpu: 500m, memory: 256Mi}}}

  # Pending: the demo schedules these when it starts.
  - kind: Pod
    apiVersion: v1
    metadata: {name: web-1, labels: {app: web}}
    spec: &spread
      containers: *web
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: DoNotSchedule
          labelSelector: {matchLabels: {app: web}}
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: {app: web}}
  - {kind: Pod, apiVersion: v1, metadata: {name: web-2, labels: {app: web}}, spec: *spread}
  - {kind: Pod, apiVersion: v1, metadata: {name: web-3, labels: {app: web}}, spec: *spread}
  - kind: Pod
    apiVersion: v1
    metadata: {name: db-0, labels: {app: db}}
    spec:
      containers:
        - {name: db, image: postgres, resources: {requests: {cpu: "2", memory: 4Gi}}}
      topologySpreadConstraints:
        - topologyKey: example.com/rack
          maxSkew: 1
          whenUnsatisfiable: DoNotSchedule
          labelSelector: {matchLabels: {app: db}}
