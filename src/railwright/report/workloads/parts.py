"""What the sections on workloads are made of."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from railwright.report.labels import bandwidth

SPENT = {
    "compute": "Compute",
    "launch": "Kernel launches",
    "cores": "Cores lent to transfers",
    "tensor": "Tensor parallel",
    "context": "Context parallel",
    "expert": "Expert all-to-all",
    "pipeline": "Pipeline sends",
    "data": "Data parallel",
    "sync": "Long-distance sync",
    "kv_cache": "KV cache",
    "bubble": "Pipeline bubble",
    "stragglers": "Stragglers",
    "optimizer": "Optimizer",
}


@dataclass(frozen=True)
class Table:
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    words: Sequence[int] = (0,)
    """The columns that hold no numbers."""


@dataclass(frozen=True)
class Section:
    title: str
    lines: Sequence[str]
    figures: dict[str, str]
    """For a comparison."""
    tables: Sequence[Table]
    alarms: Sequence[str] = ()
    shares: dict[str, tuple[str, float]] = field(default_factory=dict)
    """Of a whole, each with its title."""


def count(number: float) -> str:
    scale, unit = next(((s, u) for s, u in ((1e12, " T"), (1e9, " B"), (1e6, " M")) if number >= s), (1, ""))
    return f"{number / scale:,.0f}{unit}" if number / scale >= 100 else f"{number / scale:.3g}{unit}"


def speed(bytes_per_s: float) -> str:
    return f"{bandwidth(bytes_per_s / 1e9)} GB/s" if bytes_per_s >= 1e8 else f"{bytes_per_s / 1e6:.3g} MB/s"


def slowdown(share: float) -> str:
    return "none" if abs(share) < 0.0005 else f"{share:+.1%}" if share < 1 else f"{1 + share:,.1f}×"


def yes(is_so: bool) -> str:
    return "yes" if is_so else "no"
