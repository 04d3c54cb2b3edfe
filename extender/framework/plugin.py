"""The base class of plugins, and the contract of each hook."""

import copy
import inspect
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from difflib import get_close_matches
from typing import Any, ClassVar, Self, TypeVar

from numpy.typing import ArrayLike, NDArray

from extender.errors import InputError, suggestion
from extender.framework.arguments import REQUIRED, arguments_of, schema_of
from extender.framework.cause import Cause
from extender.framework.cycle import Cycle
from extender.framework.events import ClusterEvent
from extender.framework.forms import complete_forms
from extender.framework.nodes import Nodes
from extender.framework.protocols import Handle
from extender.framework.status import Nomination, PreFilterResult, Rejection, Status
from extender.model.node import Node
from extender.model.objects import Watch
from extender.model.pod import Pod, PodInfo

_Hook = TypeVar("_Hook", bound=Callable[..., object])

HOOKS = (
    *("pre_enqueue", "queue_sort", "events_to_register"),
    *("pre_filter", "add_pod", "remove_pod", "filter", "post_filter", "may_preempt", "review_victims"),
    *("companions", "explain", "sign_pod"),
    *("pre_score", "score", "normalize_score"),
    *("reserve", "unreserve", "permit", "pre_bind", "bind", "post_bind"),
)


class Plugin:
    """Define the hooks that you need. Each public annotated attribute is an argument that a profile can set.

    Hooks up to `permit`, and `unreserve`, never run at the same time as each other, so they need no locks, but they
    must not wait on I/O. `pre_bind`, `bind` and `post_bind` may do I/O, and run concurrently with everything.
    """

    name: ClassVar[str]
    """The name in profiles and results. It defaults to the class's name."""
    reads_pods: ClassVar[bool] = False
    """Whether it looks at placed pods. If so they are cached, and each decision waits for the one before it."""
    pod_annotations: ClassVar[Collection[str]] = ()
    """The annotations of placed pods that it reads."""
    watches: ClassVar[Collection[str | Watch]] = ()
    """The kinds besides nodes and pods that it reads."""
    skips_pods_without_volumes: ClassVar[bool] = False
    """Whether to leave out its hooks from `pre_filter` on for a pod with no `volumes`, which then pays nothing."""
    skips_pods_without_claims: ClassVar[bool] = False
    """The same for a pod with no `resource_claims`."""
    places_groups: ClassVar[bool] = False
    """Whether it uses `handle.fit_together` or `cycle.group`, which need all that kube-scheduler reads."""
    idle_hooks: ClassVar[Collection[str]] = ()
    """Those that it lacks, but at which other schedulers' profiles enable it."""
    static_by: ClassVar[str] = ""
    """The attribute of the pod that its filter and score read, if they read no placed pod or other object."""

    handle: Handle
    """Set just before `start`."""

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        if "name" not in vars(cls):
            cls.name = cls.__name__
        if "static_by" not in vars(cls):  # A subclass may read more.
            cls.static_by = ""
        check_class(cls, Plugin, (*HOOKS, "filter_nodes", "score_nodes", "start", "stop"))
        complete_forms(cls, Plugin)

    def __new__(cls, *args: Any, **arguments: Any) -> Self:
        # Arguments are set here so that they are ready in a subclass's __init__, whether or not it calls ours.
        plugin = super().__new__(cls)
        for argument in arguments_of(cls):
            if argument.name in arguments:
                setattr(plugin, argument.name, arguments[argument.name])
            elif argument.default is not REQUIRED:
                setattr(plugin, argument.name, copy.deepcopy(argument.default))
        return plugin

    def __init__(self, **arguments: Any) -> None:
        """Take arguments as Python values, as in `CoolNodes(limit=70)`."""
        names = [argument.name for argument in arguments_of(type(self))]
        for name in arguments.keys() - names:
            raise InputError(f"{self.name} has no argument {name}{suggestion(name, names)}")
        for name in names:
            if not hasattr(self, name):
                raise InputError(f"{self.name} needs the argument {name}")

    @classmethod
    def from_args(cls, args: Mapping[str, Any]) -> Self:
        """Take arguments as a profile gives them. Wrong ones raise marshmallow's ValidationError."""
        plugin = cls.__new__(cls, **schema_of(cls).load(args))
        plugin.__init__()  # type: ignore[misc]
        plugin.validate()
        return plugin

    @classmethod
    def implements(cls, hook: str) -> bool:
        return getattr(cls, hook) is not getattr(Plugin, hook)

    def __repr__(self) -> str:
        return f"<plugin {self.name}>"

    def validate(self) -> None:
        """Check the arguments against each other. Raise ValueError, or a ValidationError that names the field."""

    def start(self, handle: Handle) -> None:
        """Called once, before any hook and perhaps before the cache is filled. Start threads here."""

    def stop(self) -> None:
        """Called once, after the last hook."""

    # The queue hooks. Behind kube-scheduler the queue is its own, so `queue_sort` cannot run there.

    def pre_enqueue(self, pod: Pod) -> Status | None:
        """A rejection keeps the pod out of the queue, or behind kube-scheduler off every node."""

    def queue_sort(self, pod: Pod) -> Any:
        """A sort key: the lowest goes first, and among equals the one that has waited longest."""

    def events_to_register(self) -> Iterable[ClusterEvent] | None:
        """The changes after which a pod that this plugin rejected is tried again. None means any change."""

    # Filtering. These run again when the pod is bound, and in dry runs, so they must have no side effects.

    def sign_pod(self, pod: Pod) -> Hashable:
        """Promise that `filter` and `score` depend only on this value, the node and its pods. None promises nothing.

        Their results are then kept until that node, a watched object or a polled value changes.
        """
        return None

    def pre_filter(self, cycle: Cycle) -> Status | PreFilterResult | None:
        """Prepare `cycle.state`. A rejection holds for every node; `Status.skip()` leaves this plugin's filter out."""

    def add_pod(self, cycle: Cycle, pod: PodInfo, node: Node) -> Status | None:
        """In a dry run, update what `pre_filter` wrote for one more pod. Without this, `pre_filter` runs again."""

    def remove_pod(self, cycle: Cycle, pod: PodInfo, node: Node) -> Status | None:
        """The same for one pod fewer."""

    def filter(self, cycle: Cycle, node: Node) -> Status | None:
        """Reject a node, or pass it. A node that an earlier plugin rejected is not offered."""

    def filter_nodes(self, cycle: Cycle, nodes: Nodes) -> Iterable[Rejection]:
        """The batch form: yield `status.where(mask)`. A node gets the first status that covers it."""
        return ()

    def post_filter(self, cycle: Cycle, rejected: Mapping[str, Status]) -> Nomination | Status | None:
        """Runs when no node passed. A nomination or `Status.success()` ends the round; None asks the next plugin."""

    def may_preempt(self, pod: Pod, victim: PodInfo) -> bool | None:
        """In place of the test of priority; None leaves it to that. Any plugin's False spares the victim.

        It is asked about a node's pods one by one, and the cluster lacks those that may go already.
        """

    def review_victims(self, cycle: Cycle, node: Node, victims: Sequence[PodInfo]) -> Status | None:
        """A rejection vetoes evicting these pods from this node."""

    def companions(self, victims: Sequence[PodInfo]) -> Iterable[PodInfo]:
        """The other placed pods that are of no use without these. They are evicted too, or else all are spared."""
        return ()

    def explain(self, cycle: Cycle, nodes: Nodes, status: Status) -> Cause | None:
        """What lies behind the status that it gave these nodes. It runs only when someone asks, after `pre_filter`."""

    # Scoring.

    def pre_score(self, cycle: Cycle, nodes: Nodes) -> Status | None:
        """Prepare `cycle.state`. `Status.skip()` leaves this plugin's score out."""

    def score(self, cycle: Cycle, node: Node) -> float:
        """Higher is better: from 0 to 100, unless `normalize_score` brings it there."""
        return 0

    def score_nodes(self, cycle: Cycle, nodes: Nodes) -> ArrayLike:
        """The batch form: one number for each node."""
        return [0] * len(nodes)

    def normalize_score(self, cycle: Cycle, nodes: Nodes, scores: NDArray[Any]) -> ArrayLike:
        """Return the scores on the scale from 0 to 100. Fractions are then rounded half up."""
        return scores

    # Binding. From here on the pod counts as being on the node.

    def reserve(self, cycle: Cycle, node: Node) -> Status | None:
        """Claim what the plugin itself keeps track of. `node` is as the filters saw it, without this pod.

        If there is an `unreserve`, the two also run on trial, where the handle does nothing to the real cluster.
        """

    def unreserve(self, cycle: Cycle, node: Node) -> None:
        """Undo `reserve`. It runs once after any later failure, even if this plugin's `reserve` was not reached."""

    def permit(self, cycle: Cycle, node: Node) -> Status | None:
        """Pass, reject, or return `Status.wait(seconds)` and allow the pod later through the handle."""

    def pre_bind(self, cycle: Cycle, node: Node) -> Status | None:
        """Do what must be done before the pod may start."""

    def bind(self, cycle: Cycle, node: Node) -> Status | None:
        """Bind the pod through the handle, or return `Status.skip()` to leave it to the next plugin."""

    def post_bind(self, cycle: Cycle, node: Node) -> None:
        """The pod is bound. A failure here is logged and changes nothing."""


def fallback(hook: _Hook) -> _Hook:
    """Marks a `bind` that goes after all others, or a `queue_sort` that counts only if there is no other."""
    vars(hook)["fallback"] = True
    return hook


def is_fallback(plugin: type[Plugin] | Plugin, hook: str) -> bool:
    return hasattr(getattr(plugin, hook), "fallback")


def check_class(cls: type, base: type, hooks: Collection[str]) -> None:
    for name in (*hooks, "validate"):
        # A hook may come from a mixin that is not a plugin, and so has not been checked.
        _check_hook(f"{cls.__name__}.{name}", inspect.getattr_static(cls, name), getattr(base, name))
    for name, member in vars(cls).items():
        if name not in (*hooks, "validate") and inspect.isfunction(member) and not name.startswith("_"):
            _check_spelling(cls, base, name, hooks)
    for declaration in ("watches", "pod_annotations"):
        if not isinstance(getattr(cls, declaration), list | tuple | set | frozenset):
            raise InputError(f"{cls.__name__}.{declaration} must be a list or a tuple; is a comma missing?")


def _check_hook(title: str, hook: object, original: Callable[..., object]) -> None:
    if hook is original:
        return
    expected = list(inspect.signature(original).parameters)
    signature = f"def {title.partition('.')[2]}({', '.join(expected)})"
    if not callable(hook) or isinstance(hook, staticmethod):
        raise InputError(f"{title} is a hook, so it must be a plain method: {signature}")
    if inspect.iscoroutinefunction(hook) or inspect.isasyncgenfunction(hook):
        raise InputError(f"{title} is `async def`, but hooks are never awaited: use a plain `def`")
    if inspect.isgeneratorfunction(hook) and original.__name__ not in (
        "filter_nodes",
        "events_to_register",
        "companions",
    ):
        raise InputError(f"{title} must return its answer, not yield it")
    try:
        inspect.signature(hook).bind(*expected)
    except TypeError:
        raise InputError(f"{title} has the wrong parameters; write {signature}") from None


def _check_spelling(cls: type, base: type, name: str, hooks: Collection[str]) -> None:
    spellings = {hook.replace("_", ""): hook for hook in hooks}
    for nearest in get_close_matches(name.replace("_", "").lower(), spellings, n=1, cutoff=0.8):
        hook = spellings[nearest]
        # Beside the hook itself, a similar name is a helper.
        if hook not in vars(cls) and not any(name in vars(parent) for parent in cls.__mro__[1:] if parent is not base):
            raise InputError(
                f"{cls.__name__}.{name} is not a hook; did you mean {hook}? If it is a helper, name it _{name}"
            )
