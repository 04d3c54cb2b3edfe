"""Fitting pods into nodes' resources, and choosing among nodes by how full they would be."""

from extender.plugins.noderesources.balanced import NodeResourcesBalancedAllocation
from extender.plugins.noderesources.fit import NodeResourcesFit
from extender.plugins.noderesources.strategies import RequestedToCapacityRatio, ScoringStrategy, ShapePoint
from extender.plugins.noderesources.usage import ResourceWeight

__all__ = [
    "NodeResourcesBalancedAllocation",
    "NodeResourcesFit",
    "RequestedToCapacityRatio",
    "ResourceWeight",
    "ScoringStrategy",
    "ShapePoint",
]
