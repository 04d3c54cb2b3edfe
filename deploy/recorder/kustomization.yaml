# Adds the recording sidecar to a scheduler that you already run. docs/proxy.md has the overlay that uses it.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - path: containers.yaml
    target: {kind: Deployment, name: .*scheduler.*}
  - path: mounts.yaml
    target: {kind: Deployment, name: .*scheduler.*}
