"""Old-style reasons and errors as statuses."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeAlias

from extender import Status


@dataclass(frozen=True)
class PredicateFailureReason:
    """Why a pod does not fit. A plain string stands for one that evicting pods could resolve."""

    reason: str
    unresolvable: bool = False


Reasons: TypeAlias = str | PredicateFailureReason | Iterable[str | PredicateFailureReason] | None


def error_to_framework_status(error: BaseException | str | None) -> Status | None:
    """An Error with the error's text, or None, which passes, if there is no error."""
    if error is None or error == "":
        return None
    return Status.error(str(error) or type(error).__name__)


def predicate_result_to_framework_status(reasons: Reasons, error: BaseException | str | None = None) -> Status | None:
    """An error comes first, and no reasons is a pass. One unresolvable reason makes the whole status so."""
    if status := error_to_framework_status(error):
        return status
    if not (listed := failure_reasons(reasons)):
        return None
    reject = Status.unresolvable if any(each.unresolvable for each in listed) else Status.unschedulable
    return reject(*(each.reason for each in listed))


def failure_reasons(reasons: Reasons) -> list[PredicateFailureReason]:
    if not reasons:
        return []
    listed = list(reasons) if isinstance(reasons, Iterable) and not isinstance(reasons, str) else [reasons]
    for each in listed:
        if not isinstance(each, str | PredicateFailureReason):
            raise TypeError(f"a reason is a string or a PredicateFailureReason, not {each!r:.60}")
    return [PredicateFailureReason(each) if isinstance(each, str) else each for each in listed]
