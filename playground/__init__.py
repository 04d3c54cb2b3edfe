"""`make playground`: a real control plane on loopback, whose kube-scheduler asks a plugin that the user edits."""
