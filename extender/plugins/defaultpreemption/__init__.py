"""Making room for a pod by removing pods of lower priority."""

from extender.plugins.defaultpreemption.plugin import DefaultPreemption

__all__ = ["DefaultPreemption"]
