"""What a simulation found. The fields, in camel case, are also its JSON."""

from extender.model import schema


class Placement(schema.Part, frozen=True):
    namespace: str
    name: str
    node: str | None
    message: str
    """Why the pod is pending; empty if it is placed."""
    workload: str


class Departure(schema.Part, frozen=True):
    namespace: str
    name: str
    node: str | None
    message: str


class Victim(schema.Part, frozen=True):
    namespace: str
    name: str
    node: str
    preemptor: str
    replacement: str | None
    """The name of the pod that its workload made in its place."""


class NodeUse(schema.Part, frozen=True):
    name: str
    added: int
    """How many pods the simulation put there."""
    requested: dict[str, int]
    allocatable: dict[str, int]


class Outcome(schema.Part, frozen=True):
    pods: list[Placement]
    victims: list[Victim]
    removed: list[Departure]
    """The pods of workloads that a file changed or scaled down."""
    nodes: list[NodeUse]

    @property
    def pending(self) -> list[Placement]:
        return [each for each in self.pods if each.node is None]
