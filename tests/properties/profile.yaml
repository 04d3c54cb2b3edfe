# Every built-in plugin that takes arguments behind kube-scheduler, with all of them.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - schedulerName: default-scheduler
    plugins:
      multiPoint:
        enabled:
          - {name: NodeResourcesFit, weight: 2}
          - {name: NodeResourcesBalancedAllocation}
          - {name: NodeAffinity}
          - {name: InterPodAffinity, weight: 3}
          - {name: PodTopologySpread}
          - {name: Coscheduling}
      score:
        disabled: [{name: ImageLocality}]
    pluginConfig:
      - name: NodeResourcesFit
        args:
          ignoredResources: [example.com/gpu]
          ignoredResourceGroups: [example.org]
          scoringStrategy:
            type: RequestedToCapacityRatio
            resources: [{name: cpu}, {name: memory, weight: 5}]
            requestedToCapacityRatio:
              shape: [{utilization: 0, score: 0}, {utilization: 100, score: 10}]
      - name: NodeResourcesBalancedAllocation
        args:
          resources: [{name: cpu, weight: 1}, {name: memory}]
      - name: NodeAffinity
        args:
          addedAffinity:
            preferredDuringSchedulingIgnoredDuringExecution:
              - weight: 5
                preference:
                  matchExpressions: [{key: example.com/heat, operator: Lt, values: ["50"]}]
      - name: InterPodAffinity
        args: {hardPodAffinityWeight: 2, ignorePreferredTermsOfExistingPods: true}
      - name: Coscheduling
        args: {permitWaitingTimeSeconds: 5}
      - name: PodTopologySpread
        args:
          defaultingType: List
          defaultConstraints:
            - {topologyKey: topology.kubernetes.io/zone, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway}
            - {topologyKey: kubernetes.io/hostname, maxSkew: 3, whenUnsatisfiable: DoNotSchedule, minDomains: 2}
