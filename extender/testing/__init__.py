"""Testing a plugin on the real engine, with no server and no cluster."""

from extender.engine.failures import AttemptError
from extender.testing.builders import node, nodes, pod, pods
from extender.testing.outcome import Outcome
from extender.testing.sandbox import Sandbox, evaluate

__all__ = ["AttemptError", "Outcome", "Sandbox", "evaluate", "node", "nodes", "pod", "pods"]
