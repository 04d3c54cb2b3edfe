"""Testing a plugin on the real engine, with no server and no cluster."""

from extender.engine.clock import VirtualClock
from extender.engine.guard import AttemptError
from extender.testing.builders import node, nodes, pod, pods
from extender.testing.sandbox import Outcome, Sandbox, evaluate

__all__ = ["AttemptError", "Outcome", "Sandbox", "VirtualClock", "evaluate", "node", "nodes", "pod", "pods"]
