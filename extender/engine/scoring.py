"""pre_score, score and normalize_score. The caller holds the cache's lock."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from extender.engine.cycle import ActiveCycle, checked
from extender.engine.guard import AttemptError
from extender.framework.nodes import Mask, Nodes
from extender.framework.plugin import Plugin
from extender.framework.records import PluginScores, ScoreRecord
from extender.framework.status import Code, Status
from extender.text import some

MAX_NODE_SCORE = 100


def run_pre_score(cycle: ActiveCycle, nodes: Nodes) -> None:
    cycle.not_scoring.clear()
    for plugin in cycle.profile.at["pre_score"]:
        status = cycle.run(plugin, "pre_score", nodes, also=(Code.SKIP,))
        if status.is_rejected:
            raise AttemptError(f"plugin {plugin.name} failed in pre_score: {status.message}")
        if status.code == Code.SKIP:
            cycle.not_scoring.add(plugin)


def run_score(cycle: ActiveCycle, nodes: Nodes) -> ScoreRecord:
    plugins = [plugin for plugin in cycle.profile.at["score"] if plugin not in cycle.not_scoring]
    record = ScoreRecord(nodes._names, [cycle.unless_kept(_score, plugin, nodes) for plugin in plugins])
    cycle.record(record)
    return record


def totals(record: ScoreRecord) -> NDArray[np.int64]:
    total = np.zeros(len(record.node_names), np.int64)
    for each in record.scores:
        scores = each.normalized.astype(np.int64)  # Arithmetic on mixed types is much slower.
        total += scores if each.weight == 1 else scores * each.weight
    return total


def on_scale(total: NDArray[np.int64], weights: Mapping[str, int], top: int) -> NDArray[np.int64]:
    """Totals as a share of the perfect one, from 0 to `top`, rounded half up."""
    perfect = MAX_NODE_SCORE * max(sum(weights.values()), 1)
    return (2 * top * total + perfect) // (2 * perfect)


def _score(cycle: ActiveCycle, plugin: Plugin, nodes: Nodes) -> PluginScores:
    normalizes = plugin.implements("normalize_score")
    with cycle.running(plugin, "score"):
        raw = cycle.engine.reuse.scores(
            plugin, cycle.pod, nodes, lambda some: _numbers(plugin.score_nodes(cycle, some), some)
        )
        final = None
        if normalizes:
            if raw.dtype.kind == "f":
                _excuse_strays(cycle, nodes, np.isnan(raw), raw)
        elif (final := _rounded(raw)) is None:
            _excuse_strays(cycle, nodes, ~_fits_scale(raw), raw)
        if failures := cycle.unreadable.get(plugin, {}) | cycle.cache.view.columns.failures:
            raw[nodes.named(failures)], final = 0, None
        if final is None and not normalizes:
            final = _in_range(raw, nodes, "; keep scores in that range, or add a normalize_score hook")
    if final is None:
        with cycle.running(plugin, "normalize_score"):
            scores = _numbers(plugin.normalize_score(cycle, nodes, raw.copy()), nodes)
            if failures:
                scores[nodes.named(failures)] = 0
            final = _in_range(scores, nodes, "")
    if failures and (names := nodes.where(nodes.named(failures)).names):
        cycle.note(f"kube-extender/{plugin.name}-failed", f"{some(names)} scored 0: {failures[names[0]]}")
    return PluginScores(plugin.name, cycle.profile.weights[plugin.name], raw, final)


def _fits_scale(scores: NDArray[Any]) -> Mask:
    """Once rounded half up."""
    return (scores >= -0.5) & (scores < MAX_NODE_SCORE + 0.5)


def _excuse_strays(cycle: ActiveCycle, nodes: Nodes, stray: Mask, scores: NDArray[Any]) -> None:
    """A few impossible scores come from those nodes' own data. If most are, the plugin has the wrong scale."""
    if stray.any() and 2 * stray.sum() <= len(nodes) and not cycle.engine.strict:
        for name, score in zip(nodes.where(stray).names, scores[stray].tolist(), strict=True):
            cycle._excuse(name, ValueError(f"the score {score:g} is not from 0 to 100"))


def _rounded(scores: NDArray[Any]) -> NDArray[np.uint8] | None:
    """None unless all fit the scale."""
    if scores.dtype.kind == "f":
        return np.floor(scores + 0.5).astype(np.uint8) if _fits_scale(scores).all() else None
    # Read as unsigned, a negative number is a large one.
    return None if np.count_nonzero(scores.view(np.uint64) > MAX_NODE_SCORE) else scores.astype(np.uint8)


def _in_range(scores: NDArray[Any], nodes: Nodes, advice: str) -> NDArray[np.uint8]:
    if (rounded := _rounded(scores)) is None:
        first = int(np.argmin(_fits_scale(scores)))
        score = np.floor(scores[first] + 0.5)
        raise AttemptError(f"node {nodes[first].name} scored {score:g}, which is not from 0 to 100{advice}")
    return rounded


def _numbers(result: object, nodes: Nodes) -> NDArray[Any]:
    """A copy, since a plugin may go on using its own array."""
    if isinstance(result, Status):
        checked(result)
        raise TypeError("a score is a number; only filter can reject a node, and only pre_score can skip")
    scores = np.asarray(result)
    if result is None or scores.dtype.kind not in "iufO" or scores.shape != (len(nodes),):
        found = "None" if result is None else f"{scores.dtype} in the shape {scores.shape}"
        raise TypeError(f"expected one number for each of the {len(nodes)} nodes, not {found}")
    return scores.astype(np.int64 if scores.dtype.kind in "iu" else np.float64)
