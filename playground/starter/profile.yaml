# Which Python plugins run, beside kube-scheduler's default scoring.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - plugins:
      multiPoint:
        enabled:
          - name: mine.py:Mine
            weight: 1
