"""Old-style predicates and priorities as plugins. It uses only what `import extender` offers."""

from extender.migration.adapters import MAX_PRIORITY, from_predicate, from_priority
from extender.migration.metadata import (
    PREDICATES_STATE_KEY,
    PRIORITIES_STATE_KEY,
    PredicatesStateData,
    PrioritiesStateData,
    predicate_metadata,
    priority_metadata,
)
from extender.migration.statuses import (
    PredicateFailureReason,
    error_to_framework_status,
    predicate_result_to_framework_status,
)

__all__ = [
    "MAX_PRIORITY",
    "PREDICATES_STATE_KEY",
    "PRIORITIES_STATE_KEY",
    "PredicateFailureReason",
    "PredicatesStateData",
    "PrioritiesStateData",
    "error_to_framework_status",
    "from_predicate",
    "from_priority",
    "predicate_metadata",
    "predicate_result_to_framework_status",
    "priority_metadata",
]
