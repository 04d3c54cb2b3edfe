"""Scheduling a cluster's files or snapshot offline, after doing what its API server and controllers would."""
