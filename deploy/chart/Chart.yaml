apiVersion: v2
name: kube-extender
description: A second scheduler whose rules are Python plugins, with every decision on record
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0" # Sidecar containers. Without the -0, a version such as 1.34.1-eks would not match.
