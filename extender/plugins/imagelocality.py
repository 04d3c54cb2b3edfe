from collections import Counter

import numpy as np
from numpy.typing import NDArray

from extender import Cycle, Node, Nodes, Plugin, column

_LEAST = 23 << 20
_MOST_PER_CONTAINER = 1000 << 20


class ImageLocality(Plugin):
    """Prefers nodes that have the pod's images. A rare image counts for less, so that pods do not all follow it."""

    static_by = "images"

    def score_nodes(self, cycle: Cycle, nodes: Nodes) -> NDArray[np.int64]:
        images, everywhere = cycle.pod.images, cycle.cluster.nodes
        most = _MOST_PER_CONTAINER * len(images)
        held = None
        for image, containers in Counter(map(_with_tag, images)).items():
            sizes = _image_size(everywhere, image)
            if holders := np.count_nonzero(holding := sizes > 0):
                # Like kube-scheduler, take one size for a name: that of the first node to have it.
                worth = int(sizes[holding.argmax()] * (holders / len(everywhere)))
                here = (_image_size(nodes, image) > 0) * min(worth * containers, most)
                held = here if held is None else held + here
        if held is None:
            return np.zeros(len(nodes), np.int64)
        scores: NDArray[np.int64] = 100 * (np.minimum(np.maximum(held, _LEAST), most) - _LEAST) // (most - _LEAST)
        return scores


def _with_tag(image: str) -> str:
    return image if image.rfind(":") > image.rfind("/") else f"{image}:latest"


@column(reads_pods=False)
def _image_size(node: Node, image: str) -> int:
    return node.images.get(image, 0)
