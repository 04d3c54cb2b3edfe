"""What each plugin said about each pod's latest attempt, in kube-scheduler-simulator's annotation format."""

from extender.results.annotations import (
    ANNOTATION_PREFIX,
    PASSED_FILTER_MESSAGE,
    POST_FILTER_NOMINATED_MESSAGE,
    SUCCESS_MESSAGE,
    WAIT_MESSAGE,
)
from extender.results.store import ResultStore

__all__ = [
    "ANNOTATION_PREFIX",
    "PASSED_FILTER_MESSAGE",
    "POST_FILTER_NOMINATED_MESSAGE",
    "SUCCESS_MESSAGE",
    "WAIT_MESSAGE",
    "ResultStore",
]
