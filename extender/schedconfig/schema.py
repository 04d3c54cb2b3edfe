"""The fields of a KubeSchedulerConfiguration in kube-scheduler 1.34, with their Go types."""

from collections.abc import Mapping
from typing import TypeAlias

from extender.schedconfig.extenders import VERBS

KIND = "KubeSchedulerConfiguration"
MULTI_POINT = "multiPoint"
POINTS = {
    "preEnqueue": "pre_enqueue",
    "queueSort": "queue_sort",
    "preFilter": "pre_filter",
    "filter": "filter",
    "postFilter": "post_filter",
    "preScore": "pre_score",
    "score": "score",
    "reserve": "reserve",
    "permit": "permit",
    "preBind": "pre_bind",
    "bind": "bind",
    "postBind": "post_bind",
}
"""The hook that each extension point runs."""


Shape: TypeAlias = "str | list[Shape] | Mapping[str, Shape]"
"""A scalar's type, a list of one shape, or a struct's fields."""

_TYPE_META = {"apiVersion": "string", "kind": "string"}
_PLUGINS: Shape = [{"name": "string", "weight": "int32"}]
_EXTENDER: Shape = {
    "urlPrefix": "string",
    **{f"{verb}Verb": "string" for verb in VERBS},
    "weight": "int64",
    "enableHTTPS": "bool",
    "tlsConfig": {
        "insecure": "bool",
        **dict.fromkeys(("serverName", "certFile", "keyFile", "caFile"), "string"),
        **dict.fromkeys(("certData", "keyData", "caData"), "bytes"),
    },
    "httpTimeout": "duration",
    "nodeCacheCapable": "bool",
    "managedResources": [{"name": "string", "ignoredByScheduler": "bool"}],
    "ignorable": "bool",
}
CONFIGURATION: Shape = {
    **_TYPE_META,
    "parallelism": "int32",
    "leaderElection": {
        "leaderElect": "bool",
        **dict.fromkeys(("leaseDuration", "renewDeadline", "retryPeriod"), "duration"),
        **dict.fromkeys(("resourceLock", "resourceName", "resourceNamespace"), "string"),
    },
    "clientConnection": {
        **dict.fromkeys(("kubeconfig", "acceptContentTypes", "contentType"), "string"),
        "qps": "float",
        "burst": "int32",
    },
    **dict.fromkeys(("enableProfiling", "enableContentionProfiling", "delayCacheUntilActive"), "bool"),
    "percentageOfNodesToScore": "int32",
    **dict.fromkeys(("podInitialBackoffSeconds", "podMaxBackoffSeconds"), "int64"),
    "profiles": [
        {
            "schedulerName": "string",
            "percentageOfNodesToScore": "int32",
            "plugins": {point: {"enabled": _PLUGINS, "disabled": _PLUGINS} for point in (MULTI_POINT, *POINTS)},
            "pluginConfig": [{"name": "string", "args": "any"}],
        }
    ],
    "extenders": [_EXTENDER],
}

_RESOURCES: Shape = [{"name": "string", "weight": "int64"}]
_CURVE: Shape = [{"utilization": "int32", "score": "int32"}]
_ARGUMENTS: dict[str, dict[str, Shape]] = {
    "DefaultPreemption": {"minCandidateNodesPercentage": "int32", "minCandidateNodesAbsolute": "int32"},
    "DynamicResources": {"filterTimeout": "any"},
    "InterPodAffinity": {"hardPodAffinityWeight": "int32", "ignorePreferredTermsOfExistingPods": "bool"},
    "NodeAffinity": {"addedAffinity": "any"},
    "NodeResourcesBalancedAllocation": {"resources": _RESOURCES},
    "NodeResourcesFit": {
        "ignoredResources": ["string"],
        "ignoredResourceGroups": ["string"],
        "scoringStrategy": {"type": "string", "resources": _RESOURCES, "requestedToCapacityRatio": {"shape": _CURVE}},
    },
    "PodTopologySpread": {"defaultConstraints": ["any"], "defaultingType": "string"},
    "VolumeBinding": {"bindTimeoutSeconds": "int64", "shape": _CURVE},
}
ARGUMENTS: dict[str, Shape] = {plugin: {**_TYPE_META, **fields} for plugin, fields in _ARGUMENTS.items()}

STOCK_PLUGINS = (
    *ARGUMENTS,
    *("DefaultBinder", "ImageLocality", "NodeName", "NodePorts", "NodeUnschedulable", "NodeVolumeLimits"),
    *("PrioritySort", "SchedulingGates", "TaintToleration", "VolumeRestrictions", "VolumeZone"),
)
