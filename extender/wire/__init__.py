"""The JSON of kube-scheduler's extender protocol. It reads and writes messages, and decides nothing."""
