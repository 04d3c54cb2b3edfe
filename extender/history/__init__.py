"""The cluster as it was: writing its changes to the call log, and reading them back."""
