"""Facts about one node, cached as arrays for many."""

import functools
import operator
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

from extender.errors import InputError, is_interrupt
from extender.framework.nodes import Nodes
from extender.model.node import Node

T = TypeVar("T")

_FAILED_READ = "_failed_column_read"
_NUMBERS: dict[str, tuple[type, Callable[[Any], Any]]] = {
    "bool": (np.bool_, bool),
    "int": (np.int64, operator.index),
    "float": (np.float64, float),
}


class Column(Generic[T]):
    """Made by `@column`. Called with a node it gives that node's value; with `Nodes`, an array."""

    def __init__(self, function: Callable[..., T], reads_pods: bool) -> None:
        self.name = function.__name__
        returned = function.__annotations__.get("return")
        if returned is None:
            raise InputError(f"the column {self.name} needs a return annotation, such as `-> float`")
        self.function = function
        self.reads_pods = reads_pods
        self.dtype, self.coerce = _NUMBERS.get(getattr(returned, "__name__", str(returned)), (object, lambda x: x))
        functools.update_wrapper(self, function)

    def __get__(self, instance: object, owner: type) -> "Column[T]":
        if self.function.__code__.co_varnames[:1] == ("self",):
            raise TypeError(f"the column {self.name} cannot be a method: define it outside the class, without `self`")
        return self

    @overload
    def __call__(self, subject: Node, /, *arguments: Hashable) -> T: ...
    @overload
    def __call__(self, subject: Nodes, /, *arguments: Hashable) -> NDArray[Any]: ...
    def __call__(self, subject: Node | Nodes, /, *arguments: Hashable) -> T | NDArray[Any]:
        if isinstance(subject, Nodes):
            return subject._table.column_at(subject._rows, self, arguments)
        try:
            return self.function(subject, *arguments)
        except BaseException as error:
            vars(error)[_FAILED_READ] = self, subject, arguments
            raise


def excuse_column_failure(error: BaseException, nodes: Nodes, position: int) -> bool:
    """If a per-node hook failed in a column of its own node, make that count against the node alone.

    Reading the column as a batch is what tells the engine, so both forms of a hook get the same treatment.
    """
    failed, subject, arguments = vars(error).get(_FAILED_READ, (None, None, ()))
    if failed is None or is_interrupt(error) or subject is not nodes[position]:
        return False
    failed(nodes.where(np.array([position])), *arguments)
    return True


@overload
def column(function: Callable[..., T], /) -> Column[T]: ...
@overload
def column(*, reads_pods: bool = True) -> Callable[[Callable[..., T]], Column[T]]: ...
def column(function: Callable[..., T] | None = None, /, *, reads_pods: bool = True) -> Any:
    """Cache a pure function of one node, and of any further hashable arguments.

    It runs again for a node when the node or its pods change; with `reads_pods=False`, only when the node does. The
    return annotation sets the array's type: bool, int, float, or objects for anything else. If it raises for a node,
    the plugin that used it rejects that node, or scores it 0, and the other nodes are unaffected.
    """
    if function is None:
        return functools.partial(Column, reads_pods=reads_pods)
    return Column(function, reads_pods)
