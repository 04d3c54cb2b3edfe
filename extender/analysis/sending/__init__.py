"""Standing in for kube-scheduler: making a request, sending it, and taking the reply as it would."""
