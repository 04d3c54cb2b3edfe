"""Sets of nodes as bitmaps, so that the index needs no row for each node of each call."""

import heapq
from collections import defaultdict
from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from extender.cluster.table import padded

CONTAINS = "length(bits) > :byte AND instr(:bytes_with_bit, substr(bits, :byte + 1, 1))"
"""SQL has no bitwise operators for blobs, so it looks the node's byte up among those that have its bit."""


class NodeNumbers:
    """A node has a number for as long as a call on record names it."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = defaultdict(self._unused)
        self._last_calls = np.zeros(0, np.int64)
        """By number."""
        self._free: list[int] = []

    def __contains__(self, name: str) -> bool:
        return name in self._numbers

    def meet(self, names: Collection[str], call_id: int) -> NDArray[np.intp]:
        """Their numbers."""
        numbers = np.fromiter(map(self._numbers.__getitem__, names), np.intp, len(names))
        self._last_calls = padded(self._last_calls, len(self._numbers))
        self._last_calls[numbers] = call_id
        return numbers

    def forget_before(self, call_id: int) -> None:
        last_calls = self._last_calls.tolist()
        for name in [name for name, number in self._numbers.items() if last_calls[number] < call_id]:
            heapq.heappush(self._free, self._numbers.pop(name))

    def _unused(self) -> int:
        return heapq.heappop(self._free) if self._free else len(self._numbers)

    def parameters(self, name: str) -> dict[str, object]:
        """For CONTAINS."""
        if name not in self._numbers:
            return {"byte": 0, "bytes_with_bit": b""}
        byte, bit = divmod(self._numbers[name], 8)
        return {"byte": byte, "bytes_with_bit": bytes(each for each in range(256) if each >> bit & 1)}


def bitmap(numbers: NDArray[np.intp]) -> bytes:
    return np.packbits(np.bincount(numbers), bitorder="little").tobytes()
