"""Answers to questions about recorded calls. It reads them as kube-scheduler did, and leaves presentation to others."""
