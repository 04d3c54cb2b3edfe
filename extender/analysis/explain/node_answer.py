"""Why not this node?"""

from extender.analysis.explain.model import Explanation, NodeAnswer, NodeResult
from extender.analysis.text import number
from extender.errors import suggestion


def answer_about(name: str, explanation: Explanation) -> NodeAnswer:
    result = next((each for each in explanation.nodes if each.name == name), None)
    return NodeAnswer(name, f"{name} {_answer(name, result, explanation)}", result)


def _answer(name: str, node: NodeResult | None, explanation: Explanation) -> str:
    verdict = explanation.attempt.verdict
    if name == verdict.node:
        if verdict.outcome == "preempting":
            return "was nominated: the pod waits for room there."
        return "was chosen." if verdict.outcome == "bound" else "was chosen, but the bind did not go through."
    if candidate := next((each for each in explanation.preemption if each.node == name), None):
        if candidate.kept:
            return "had no room, and is a candidate for preemption."
        return f"was dropped from preemption by {candidate.extender}: {candidate.reason or 'no reason was given'}"
    if node is None:
        if explanation.offered is None:
            return "is in none of this attempt's calls, since none of them lists the nodes."
        cause = (
            "the pod took its nominated node, or there was no such node"
            if explanation.standalone
            else "kube-scheduler's own filters rejected it, its sample left it out, or there was no such node"
        )
        return f"was not offered: {cause}{suggestion(name, (each.name for each in explanation.nodes)) or '.'}"
    if node.rejection is not None:
        rejection = explanation.rejections[node.rejection]
        return f"was rejected by {rejection.by}: {rejection.reason}"
    if failed := next((stage for stage in explanation.stages if stage.error and not stage.ignored), None):
        return f"got no verdict, because {failed.name} failed: {failed.error}"
    return _lost(node, explanation)


def _lost(node: NodeResult, explanation: Explanation) -> str:
    chosen = next((each for each in explanation.nodes if each.name == explanation.attempt.verdict.node), None)
    rival = chosen or explanation.nodes[0]
    if node.total is None or rival.total is None:
        return "fit, and nothing on record scored it" + (f"; {chosen.name} was chosen." if chosen else ".")
    standing = f"fit, and ranked {node.rank:,} of {explanation.feasible:,} with {number(node.total)}"
    if node.total < rival.total and (node.sent is None or node.sent != rival.sent):
        gaps = [
            (theirs.effective if theirs else 0) - (ours.effective if ours else 0)
            for ours, theirs in zip(node.scores, rival.scores, strict=True)
        ]
        scorer = explanation.scorers[gaps.index(max(gaps))]
        return f"{standing}, behind {rival.name} with {number(rival.total)}; it lost most on {scorer.name}."
    if chosen is None:
        return f"{standing}; no bind call says which node was chosen."
    if explanation.standalone:
        cause = "the tie was broken at random"
    elif node.total == chosen.total:
        cause = "kube-scheduler's own scores, or chance, broke the tie"
    elif node.sent is not None and node.sent == chosen.sent:
        cause = f"both were sent as {node.sent}, so kube-scheduler's own scores, or chance, decided"
    else:
        cause = "kube-scheduler's own scores outweighed these"
    return f"{standing}, but {chosen.name} with {number(rival.total)} was chosen: {cause}."
