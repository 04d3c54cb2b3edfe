"""Spreading pods over zones, hosts and other domains."""

from extender.plugins.podtopologyspread.constraints import DefaultConstraint
from extender.plugins.podtopologyspread.filtering import (
    ERR_REASON_CONSTRAINTS_NOT_MATCH,
    ERR_REASON_NODE_LABEL_NOT_MATCH,
)
from extender.plugins.podtopologyspread.plugin import NAME, PodTopologySpread

__all__ = [
    "ERR_REASON_CONSTRAINTS_NOT_MATCH",
    "ERR_REASON_NODE_LABEL_NOT_MATCH",
    "NAME",
    "DefaultConstraint",
    "PodTopologySpread",
]
