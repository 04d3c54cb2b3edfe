# For kube-extender: `kube-extender serve --profile profile.yaml`. The syntax is kube-scheduler's; the plugins are Python.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - schedulerName: default-scheduler
    plugins:
      multiPoint:
        enabled:
          - name: PodTopologySpread
            weight: 2
          - name: ../examples/cool_nodes.py:CoolNodes # relative to this file
    pluginConfig:
      - name: CoolNodes
        args:
          limit: 75
      - name: PodTopologySpread
        args:
          defaultingType: List
          defaultConstraints:
            - topologyKey: topology.kubernetes.io/zone
              maxSkew: 1
              whenUnsatisfiable: ScheduleAnyway
