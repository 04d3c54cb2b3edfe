# The Python plugins of ../sidecar and ../standalone. Replace this ConfigMap in an overlay; a change rolls the pods.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
configMapGenerator:
  - name: plugins
    files:
      - profile.yaml
      - maintenance.py
