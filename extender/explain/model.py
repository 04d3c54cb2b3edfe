"""An explained attempt. These types are also the format of `explain -o json`."""

from datetime import datetime
from typing import Literal, TypeAlias

import msgspec

Ending: TypeAlias = Literal["bound", "chosen", "passed", "preempting", "unschedulable", "refused", "failed"]


class _Json(msgspec.Struct, rename="camel"):
    pass


class Stage(_Json):
    """One filter: a Python plugin, or a whole proxied extender."""

    name: str
    extender: str
    offered: int
    passed: int
    error: str = ""
    ignored: bool = False
    """It failed, and kube-scheduler went on because it is `ignorable`."""


class RejectedNodes(_Json):
    stage: int
    by: str
    reason: str
    unresolvable: bool
    nodes: list[str]


class Scorer(_Json):
    name: str
    extender: str
    weight: int
    top: float
    """The effective score of a full bar."""


class Score(_Json, gc=False):
    raw: float | None
    """None if it was not a finite number."""
    effective: float


class NodeResult(_Json):
    name: str
    rejection: int | None = None
    """An index into `rejections`."""
    rank: int | None = None
    """Shared by equal totals; None for a node that was not scored."""
    total: float | None = None
    scores: list[Score | None] = []
    """One for each of `scorers`."""
    sent: int | None = None
    """If the plugins alone scored: their total on prioritize's scale, which is all that kube-scheduler learns."""


class Decision(_Json):
    """Under `serve --decide`, the one node that the plugins' filter call answered with."""

    node: str
    tied: int
    """How many nodes had the highest total, this one included. The choice among them was random."""
    stages: int
    """How many of `stages` came before it. The later ones were offered this node alone."""


class Candidate(_Json):
    """A node on which kube-scheduler proposed to evict pods, and what an extender made of that."""

    node: str
    extender: str
    victims: list[str]
    kept: bool
    reason: str = ""


class Hook(_Json):
    hook: str
    plugin: str
    result: str
    refused: bool


class Timing(_Json):
    id: int
    verb: str
    extender: str
    start_ms: float
    """Since the attempt's first call."""
    duration_ms: float
    status: int
    error: str


class Conclusion(_Json):
    outcome: Ending
    node: str
    """The node that was chosen or nominated, if any."""
    detail: str
    """What follows the pod's name in the sentence."""


class AttemptSummary(_Json):
    number: int
    time: datetime
    uid: str
    verdict: Conclusion


class NodeAnswer(_Json):
    name: str
    answer: str
    result: NodeResult | None


class Explanation(_Json):
    sentence: str
    namespace: str
    pod: str
    attempt: AttemptSummary
    attempts: int
    standalone: bool
    """Our own scheduler made the attempt, and kube-scheduler had no part in it."""
    offered: int | None
    """None if no call listed the nodes."""
    feasible: int | None
    stages: list[Stage]
    rejections: list[RejectedNodes]
    scorers: list[Scorer]
    nodes: list[NodeResult]
    """Those that fit, best first, and then the rejected."""
    preemption: list[Candidate]
    hooks: list[Hook]
    notes: dict[str, str]
    """From `cycle.note`."""
    calls: list[Timing]
    warnings: list[str]
    caveats: list[str]
    """What the recording cannot show."""
    node: NodeAnswer | None = None
    """The answer about one node, if one was asked for."""
    decision: Decision | None = None

    @property
    def chosen(self) -> str:
        """The node that was chosen or nominated, even if a later filter then rejected it."""
        return self.attempt.verdict.node or (self.decision.node if self.decision else "")

    @property
    def elapsed_ms(self) -> float:
        return max(call.start_ms + call.duration_ms for call in self.calls)
