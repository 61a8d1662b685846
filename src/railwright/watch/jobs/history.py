"""A job's recent pace, a sample for every few seconds, and what is usual for it."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import median

MOST_SAMPLES, LASTING = 240, 3
"""A change counts when it has lasted so many samples. A checkpoint lengthens one, or at most two."""
PORT_METRICS = {
    "errors": "corrupt",
    "congestion_notices": "congestion_notices",
    "pauses": "pauses_received",
    "retransmissions": "resent",
}
"""Each one's column in the doctor's table."""
MARKED = "span "
"""Begins the name of a part that the job has marked."""
_BASELINE_SAMPLES = 60


@dataclass(frozen=True)
class Sample:
    step_s: float
    parts_s: Mapping[str, float]
    """compute, the marked spans, waiting and network. They add up to the step."""
    size_bytes: float
    port_rates: Mapping[str, float]
    """A second, over all ports of the job's hosts."""
    stragglers: frozenset[int] = frozenset()
    is_slow: bool = False
    is_network_slow: bool = False

    @property
    def bandwidth_gbs(self) -> float | None:
        network_s = self.parts_s["network"]
        return self.size_bytes / network_s / 1e9 if self.size_bytes and network_s > 1e-9 else None


class History:
    def __init__(self) -> None:
        self.samples: deque[Sample] = deque(maxlen=MOST_SAMPLES)
        self.healthy: deque[Sample] = deque(maxlen=_BASELINE_SAMPLES)
        self.is_warm = False
        """The first sample has the compiling and the connecting in it, and is left out."""

    @property
    def latest(self) -> list[Sample]:
        return [self.samples[i] for i in range(-min(LASTING, len(self.samples)), 0)]

    @property
    def baseline(self) -> Sample | None:
        return typical(list(self.healthy)) if len(self.healthy) >= LASTING else None

    def add(self, sample: Sample) -> None:
        self.samples.append(sample)
        if not (sample.is_slow or sample.is_network_slow):
            self.healthy.append(sample)
        elif not sample.is_network_slow and self._is_all_slow():
            self.healthy.clear()  # the job does more work now, and nothing is left to compare with

    def _is_all_slow(self) -> bool:
        return len(self.samples) == MOST_SAMPLES and all(each.is_slow for each in self.samples)


def typical(samples: list[Sample]) -> Sample:
    """The median of each figure."""
    names = dict.fromkeys(name for sample in samples for name in sample.parts_s)
    return Sample(
        median(sample.step_s for sample in samples),
        {name: median(sample.parts_s.get(name, 0.0) for sample in samples) for name in names},
        median(sample.size_bytes for sample in samples),
        {name: median(sample.port_rates[name] for sample in samples) for name in PORT_METRICS},
    )
