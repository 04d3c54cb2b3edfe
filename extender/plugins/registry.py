"""kube-scheduler's plugins by name: those that are ported, and why the others are not available."""

from extender import Plugin
from extender.plugins import DefaultBinder, PodTopologySpread, PrioritySort

DEFAULT_WEIGHTS: dict[type[Plugin], int] = {PrioritySort: 0, PodTopologySpread: 2, DefaultBinder: 0}
"""In kube-scheduler's default order, with its default score weights."""

BUILT_IN = {plugin.name: plugin for plugin in DEFAULT_WEIGHTS}

UNAVAILABLE = dict.fromkeys(
    (
        *("SchedulingGates", "NodeUnschedulable", "NodeName", "TaintToleration", "NodeAffinity", "NodePorts"),
        *("NodeResourcesFit", "InterPodAffinity", "NodeResourcesBalancedAllocation", "ImageLocality"),
        *("DefaultPreemption", "VolumeRestrictions", "NodeVolumeLimits", "VolumeBinding", "VolumeZone"),
        *("EBSLimits", "GCEPDLimits", "AzureDiskLimits", "CinderLimits", "DynamicResources"),
    ),
    "it is not ported to Python; leave it enabled in kube-scheduler, which runs it before asking any extender",
)
