"""Gangs: pods that are bound together or not at all."""

from extender.plugins.coscheduling.gangs import MIN_AVAILABLE, NAME
from extender.plugins.coscheduling.plugin import Coscheduling

__all__ = ["MIN_AVAILABLE", "NAME", "Coscheduling"]
