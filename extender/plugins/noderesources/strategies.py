"""NodeResourcesFit's ways to turn usage into a score."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Annotated, Literal

import numpy as np
from marshmallow import validate

from extender.plugins.noderesources.usage import CPU_AND_MEMORY, Amounts, ResourceWeight, Usage


@dataclass(frozen=True)
class ShapePoint:
    utilization: Annotated[int, validate.Range(0, 100)] = 0
    score: Annotated[int, validate.Range(0, 10)] = 0


@dataclass(frozen=True)
class RequestedToCapacityRatio:
    shape: Sequence[ShapePoint]

    def __post_init__(self) -> None:
        if not self.shape:
            raise ValueError("shape needs at least one point")
        if any(left.utilization >= right.utilization for left, right in pairwise(self.shape)):
            raise ValueError("the utilization values of shape must increase")

    @cached_property
    def scores(self) -> Amounts:
        """The score from 0 to 100 for each whole percentage of use."""
        scores = np.full(101, 10 * self.shape[-1].score, np.int64)
        scores[: self.shape[0].utilization] = 10 * self.shape[0].score
        for left, right in pairwise(self.shape):
            run, rise = right.utilization - left.utilization, 10 * (right.score - left.score)
            # Go's division rounds towards zero, on the way down too.
            scores[left.utilization : right.utilization] = 10 * left.score + np.trunc(rise * np.arange(run) / run)
        return scores


@dataclass(frozen=True)
class ScoringStrategy:
    type: Literal["LeastAllocated", "MostAllocated", "RequestedToCapacityRatio"]
    resources: Sequence[ResourceWeight] | None = CPU_AND_MEMORY
    requested_to_capacity_ratio: RequestedToCapacityRatio | None = None

    def __post_init__(self) -> None:
        if self.type == "RequestedToCapacityRatio" and self.requested_to_capacity_ratio is None:
            raise ValueError("the type RequestedToCapacityRatio needs requestedToCapacityRatio.shape")

    def scores(self, usages: Iterable[Usage], size: int) -> Amounts:
        """The weighted mean of the resources' scores."""
        curve = self.requested_to_capacity_ratio if self.type == "RequestedToCapacityRatio" else None
        total, weights = np.zeros(size, np.int64), np.zeros(size, np.int64)
        for weight, capacity, free in usages:
            score = 100 * (free if self.type == "LeastAllocated" else capacity - free) // capacity
            if curve:
                score = curve.scores[score]
                weight = weight * (score > 0)
            total += score * weight
            weights += weight
        weights = np.maximum(weights, 1)
        return (2 * total + weights) // (2 * weights) if curve else total // weights
