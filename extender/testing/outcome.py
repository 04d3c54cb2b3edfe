"""The result of evaluating a pod."""

from dataclasses import dataclass, field

from extender.framework.status import Status


@dataclass
class Outcome:
    """What the plugins made of one pod."""

    feasible: list[str] = field(default_factory=list)
    statuses: dict[str, Status] = field(default_factory=dict)
    """For each rejected node."""
    rejected_by: dict[str, str] = field(default_factory=dict)
    """For each rejected node, the plugin that rejected it."""
    raw_scores: dict[str, dict[str, float]] = field(default_factory=dict)
    """Like `scores`, but before `normalize_score` and rounding."""
    scores: dict[str, dict[str, int]] = field(default_factory=dict)
    """From 0 to 100, by plugin and feasible node. A plugin that skipped is absent."""
    totals: dict[str, int] = field(default_factory=dict)
    """For each feasible node, the sum of its scores times their weights."""
    nominated: str = ""
    notes: dict[str, str] = field(default_factory=dict)

    @property
    def reasons(self) -> dict[str, str]:
        return {name: status.message for name, status in self.statuses.items()}

    @property
    def best(self) -> str | None:
        """The node with the highest total, and the first of them in a tie."""
        return max(self.totals, key=self.totals.__getitem__, default=None)
