"""Timing calls, reading memory, and holding figures to their targets."""

import http.client
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Figure:
    title: str
    value: float
    detail: str = ""
    at_most: float | None = None
    at_least: float | None = None

    @property
    def met(self) -> bool:
        too_high = self.at_most is not None and self.value > self.at_most
        return not too_high and (self.at_least is None or self.value >= self.at_least)

    def __str__(self) -> str:
        bounds = {"<=": self.at_most, ">=": self.at_least}
        target = " ".join(f"{sign} {bound:g}" for sign, bound in bounds.items() if bound is not None)
        verdict = f" [{'met' if self.met else 'MISSED'}: {target}]" if target else ""
        return f"{self.title}: {self.value:.2f}{verdict}" + (f"  ({self.detail})" if self.detail else "")


class Client:
    """One kept-alive connection. A heavier client would add its own time to both sides and flatter the ratios."""

    def __init__(self, port: int) -> None:
        self._connection = http.client.HTTPConnection("127.0.0.1", port, timeout=120)

    def post(self, path: str, body: bytes) -> bytes:
        return self._send("POST", path, body)

    def get(self, path: str) -> bytes:
        return self._send("GET", path, None)

    def close(self) -> None:
        self._connection.close()

    def _send(self, method: str, path: str, body: bytes | None) -> bytes:
        self._connection.request(method, path, body, {"Content-Type": "application/json"})
        reply = self._connection.getresponse()
        content = reply.read()
        if reply.status != 200 or content.startswith(b'{"Error":"') != content.startswith(b'{"Error":""'):
            raise RuntimeError(f"{path}: {reply.status} {content[:300]!r}")
        return content


def median_times(work: Mapping[str, Callable[[int], object]], rounds: int, warm_up: int = 20) -> dict[str, float]:
    """Milliseconds for each piece of work. They take turns, so that a busy machine slows them all alike."""
    times: dict[str, list[float]] = {name: [] for name in work}
    for number in range(warm_up + rounds):
        for name, piece in work.items():
            began = time.perf_counter()
            piece(number)
            times[name].append((time.perf_counter() - began) * 1000)
    return {name: statistics.median(each[warm_up:]) for name, each in times.items()}


def ratio(title: str, times: Mapping[str, float], ours: str, baseline: str, **target: float) -> Figure:
    detail = f"{times[ours]:.2f} ms against {times[baseline]:.2f} ms"
    return Figure(title, times[ours] / times[baseline], detail, **target)


def memory_megabytes(pid: int, field: str = "VmHWM") -> float:
    """Of the process and its children together: the peak by default, or `VmRSS` for the present. Linux only."""
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(status[field].split()[0]) * 1024 / 1e6 + sum(memory_megabytes(int(each), field) for each in children)
