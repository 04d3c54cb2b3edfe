"""Standing in for kube-scheduler: sending recorded or composed requests, and comparing the answers."""
