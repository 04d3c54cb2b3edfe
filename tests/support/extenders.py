"""Small extenders for `Upstream`, which take both forms of nodes and victims."""


def offered(args):
    return args["NodeNames"] or [each["metadata"]["name"] for each in args["Nodes"]["items"]]


def rejecting(failed=(), unresolvable=(), silently=()):
    def answer(args):
        names = offered(args)
        kept = [name for name in names if name not in (*failed, *unresolvable, *silently)]
        whole = args["Nodes"] and {"items": [n for n in args["Nodes"]["items"] if n["metadata"]["name"] in kept]}
        return {
            **({"Nodes": whole} if whole else {"NodeNames": kept}),
            "FailedNodes": {name: "too warm" for name in names if name in failed},
            "FailedAndUnresolvableNodes": {name: "no licence" for name in names if name in unresolvable},
        }

    return answer


def scoring(**scores):
    return lambda args: [{"Host": name, "Score": score} for name, score in scores.items()]


def keeping(*nodes):
    def answer(args):
        victims = args["NodeNameToMetaVictims"] or {
            node: {"Pods": [{"UID": pod["metadata"]["uid"]} for pod in each["Pods"]]}
            for node, each in args["NodeNameToVictims"].items()
        }
        return {"NodeNameToMetaVictims": {node: each for node, each in victims.items() if node in nodes}}

    return answer


def entry(server, *verbs, under="", **fields):
    paths = {f"{verb}Verb": verb for verb in verbs}
    return {"urlPrefix": server.url + under, **paths, "weight": 1, "nodeCacheCapable": True, **fields}
