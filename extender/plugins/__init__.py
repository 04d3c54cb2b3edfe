"""The built-in plugins. They use only what `import extender` offers, so each is also an example."""

from extender.plugins.defaultbinder import DefaultBinder
from extender.plugins.podtopologyspread import PodTopologySpread
from extender.plugins.prioritysort import PrioritySort

__all__ = ["DefaultBinder", "PodTopologySpread", "PrioritySort"]
