"""Asking recorded questions again, and comparing the answers."""

from extender.analysis.replay.replaying import Report, replay
from extender.analysis.replay.selection import Selection

__all__ = ["Report", "Selection", "replay"]
