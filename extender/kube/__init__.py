"""Talking to an API server. The only user of the `kubernetes` package, and only for credentials and transport."""
