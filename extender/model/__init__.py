"""Pods, nodes, quantities and selectors as read-only values. Nothing here does I/O."""
