"""Which nodes a pod requires or prefers."""

from collections.abc import Mapping
from typing import Any

import msgspec

from extender.errors import InputError
from extender.model import schema
from extender.model.frozen import Value
from extender.model.node import Node
from extender.model.selectors import EVERYTHING, NODE_OPERATORS, NOTHING, Requirement, Selector, read_expressions

NAME_FIELD = "metadata.name"


class NodeTerm(Value, frozen=True):
    """Conditions on a node's labels and on its name, which must all hold. Only a preferred term has a weight."""

    labels: Selector = EVERYTHING
    fields: Selector = EVERYTHING
    weight: int = 0
    defect: str = ""
    """Why kube-scheduler cannot use it, though an API server may accept it. Such a term matches no node."""

    def matches(self, node: Node) -> bool:
        return self.labels.matches(node.labels) and self.fields.matches({NAME_FIELD: node.name})


class NodeSelector(Value, frozen=True):
    """Terms of which one must hold."""

    terms: tuple[NodeTerm, ...]

    def matches(self, node: Node) -> bool:
        return any(term.matches(node) for term in self.terms)

    def __and__(self, labels: Selector) -> "NodeSelector":
        return NodeSelector(tuple(msgspec.structs.replace(term, labels=term.labels & labels) for term in self.terms))


ANY_NODE = NodeSelector((NodeTerm(),))


class NodeAffinityRules(Value, frozen=True):
    """A pod's `affinity.nodeAffinity`."""

    required: NodeSelector | None = None
    preferred: tuple[NodeTerm, ...] = ()

    @staticmethod
    def parse(manifest: Mapping[str, Any], path: str = "nodeAffinity") -> "NodeAffinityRules":
        """For configuration, so stricter than with a pod: any unknown field or invalid term is an InputError."""
        part = schema.convert(manifest, schema.NodeAffinity, path)
        schema.refuse_unknown_fields(manifest, msgspec.to_builtins(part), path)
        return read_node_affinity(part, path, strict=True)


def read_node_affinity(part: schema.NodeAffinity | None, path: str, strict: bool = False) -> NodeAffinityRules:
    if part is None:
        return NodeAffinityRules()
    required = part.required_during_scheduling_ignored_during_execution
    preferred = (
        _term(each.preference, f"{path}.preferredDuringSchedulingIgnoredDuringExecution[{index}]", strict, each.weight)
        for index, each in enumerate(part.preferred_during_scheduling_ignored_during_execution or ())
    )
    return NodeAffinityRules(
        None
        if required is None
        else _required(required, f"{path}.requiredDuringSchedulingIgnoredDuringExecution", strict),
        tuple(preferred),
    )


def _required(part: schema.NodeTerms, path: str, strict: bool) -> NodeSelector:
    """kube-scheduler lets a pod through on a valid term even if another is invalid, so one valid term is enough."""
    terms, errors = [], []
    for index, term in enumerate(part.node_selector_terms or ()):
        try:
            terms.append(_term(term, f"{path}.nodeSelectorTerms[{index}]", strict))
        except InputError as error:
            errors.append(error)
    if errors and (strict or not terms):
        raise errors[0]
    return NodeSelector(tuple(terms))


def _term(part: schema.NodeTerm | None, path: str, strict: bool, weight: int = 0) -> NodeTerm:
    if weight < 0:
        raise InputError(f"{path}.weight: must not be negative")
    if part is None or not (part.match_expressions or part.match_fields):
        return NodeTerm(NOTHING, weight=weight)
    for field in part.match_fields or ():
        if field.key != NAME_FIELD or field.operator not in ("In", "NotIn") or len(field.values or ()) != 1:
            raise InputError(f"{path}.matchFields: only {NAME_FIELD} with In or NotIn and one value can be matched")
    fields = Selector(
        tuple(Requirement(each.key, each.operator, each.values or ()) for each in part.match_fields or ())
    )
    expressions, path = part.match_expressions or (), f"{path}.matchExpressions"
    try:
        return NodeTerm(read_expressions(expressions, NODE_OPERATORS, path), fields, weight)
    except InputError as error:
        if strict:
            raise
        # The API server checks all but whether the one value of Gt or Lt is an integer.
        rest = (each for each in expressions if each.operator not in ("Gt", "Lt") or len(each.values or ()) != 1)
        read_expressions(rest, NODE_OPERATORS, path)
        return NodeTerm(NOTHING, fields, weight, str(error))
