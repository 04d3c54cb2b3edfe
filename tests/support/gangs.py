from tests.support.service import sent_pod

NAME = "pod-group.scheduling.sigs.k8s.io/name"
MIN_AVAILABLE = "pod-group.scheduling.sigs.k8s.io/min-available"


def gang(name, size, *, needs=None, **fields):
    """The members `name-0`, `name-1` and so on."""
    labels = {NAME: name, MIN_AVAILABLE: str(needs or size)}
    return [sent_pod(f"{name}-{number}", labels, **fields) for number in range(size)]
