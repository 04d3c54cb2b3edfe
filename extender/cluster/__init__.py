"""The cache of the cluster's state, and the in-memory cluster. Nothing here runs a plugin or opens a connection."""
