from extender import Plugin


def plugin(name="Mine", **members):
    """A plugin class in one line. A hook may be given as a function, or as the value that it returns."""

    def hook(answer):
        return answer if callable(answer) else lambda *_: answer

    declarations = {key: members.pop(key) for key in ("reads_pods", "pod_annotations", "watches") if key in members}
    return type(name, (Plugin,), declarations | {key: hook(answer) for key, answer in members.items()})


def tracing(name, calls, *hooks, **answers):
    """A plugin that appends `name.hook` to `calls` for each of these hooks, and then answers."""

    def traced(hook):
        def run(*subjects):
            calls.append(f"{name}.{hook}")
            answer = answers.get(hook)
            return answer(*subjects) if callable(answer) else answer

        return run

    return plugin(name, **{hook: traced(hook) for hook in (*hooks, *answers)})


def crash(*_):
    raise RuntimeError("boom")
