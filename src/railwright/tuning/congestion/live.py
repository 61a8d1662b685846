"""Trials on a running cluster's own traffic. Whoever can reach that cluster supplies the measuring."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from railwright.tuning.workers import Measure, Point

_UNIT_BYTES = 1e9
NOTES = (
    "Completion time is what a typical busy host takes to send 1 GB, and pauses are all hosts' in that time.",
    "`Now` is what the NICs held when the search began, and hold again. A seed is one more measurement.",
    "Only the NICs are tuned: switches' ECN thresholds are not the agents' to set.",
)


@dataclass(frozen=True)
class Reading:
    bytes_per_s: float
    """Of a typical busy host."""
    pauses_per_s: float
    drops_per_s: float


@dataclass(frozen=True)
class LiveCluster:
    knobs: Mapping[str, int]
    """What its NICs hold now."""
    measure: Callable[[Mapping[str, float]], Reading]
    """Runs it with these knobs for a while, and puts the old ones back."""
    is_simulated: bool = False


def measuring(live: LiveCluster) -> Measure:
    def measure(_: object, point: Point) -> dict[str, Any]:
        reading = live.measure(point["settings"])
        time_s = _UNIT_BYTES / reading.bytes_per_s
        counters = {"pfc_pauses": reading.pauses_per_s * time_s, "drops": reading.drops_per_s * time_s}
        return {"time_us": time_s * 1e6, "counters": counters}

    return measure
