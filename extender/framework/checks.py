"""Mistakes in a plugin class that would otherwise show late, or never."""

import inspect
from collections.abc import Callable, Collection
from difflib import get_close_matches

from extender.errors import InputError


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
    if inspect.isgeneratorfunction(hook) and original.__name__ not in ("filter_nodes", "events_to_register"):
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
