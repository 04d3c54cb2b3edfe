"""What `serve` can be told. It imports little, since gunicorn's parent process holds it too."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Settings:
    store: Path
    store_max_bytes: int = 1 << 30
    store_max_seconds: float = 7 * 24 * 3600
    redact: bool = True
    kubeconfig: Path | None = None
    in_cluster: bool = False
    cluster: Sequence[Path] = ()
    profile: Path | None = None
    plugins: Sequence[str] = ()
    max_score: int = 10
    proxy: Path | None = None
    annotate: bool = False
    demo: bool = False
