"""How much work checkpoints save from a history of failures, and how often it is best to take them."""

import math
from dataclasses import dataclass

import numpy as np

from railwright.arrays import Floats, floats
from railwright.workloads.goodput.failures import Stretches

LONGEST_S = 86400.0
_INTERVALS = 96
_MULTIPLES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 256, 512, 1024)


@dataclass(frozen=True)
class Level:
    cost_s: float
    """Of training, per checkpoint."""
    lag_s: float
    """After that, until it is safe."""


@dataclass(frozen=True)
class Cadence:
    """A checkpoint to `first` after each interval of training; and every `multiple`-th also to `second`."""

    first: Level
    interval_s: float
    second: Level | None = None
    multiple: int = 1

    @property
    def cycle_s(self) -> float:
        cycle_s = (
            self.interval_s + self.first.cost_s + (self.second.cost_s / self.multiple if self.second else 0)
        )
        return max(cycle_s, self.first.cost_s + self.first.lag_s)


def young_daly_s(cost_s: float, mtbf_s: float) -> float:
    """Daly's higher-order form of Young's sqrt(2 x cost x MTBF)."""
    if cost_s >= 2 * mtbf_s:
        return mtbf_s
    root = math.sqrt(cost_s / (2 * mtbf_s))
    return math.sqrt(2 * cost_s * mtbf_s) * (1 + root / 3 + root**2 / 9) - cost_s


def kept_s(stretches: Stretches, cadence: Cadence) -> Floats:
    """Per stretch, the work that is never done again, in seconds of the whole job at full speed."""
    cycle_s, final = cadence.cycle_s, stretches.is_final
    taken = np.floor(np.maximum(0, stretches.up_s - cadence.first.lag_s) / cycle_s)
    taken[final] = stretches.up_s[final] / cycle_s
    kept = taken * stretches.speed
    if cadence.second:
        # A severe failure goes back to the second level, and so leaves the job at a whole multiple.
        ends = np.flatnonzero(stretches.is_severe | final)
        since, worth = (np.diff(np.cumsum(column)[ends], prepend=0) for column in (taken, kept))
        since = np.where(final[ends], since, since.round())
        late = taken[ends] - np.floor((stretches.up_s[ends] - cadence.second.lag_s) / cycle_s)

        undone = since - np.clip(since - late, 0, since) // cadence.multiple * cadence.multiple
        kept[ends] -= ~final[ends] * undone * worth / np.maximum(since, 1)
    return floats(kept * cadence.interval_s)


def best_cadence(stretches: Stretches, step_s: float, first: Level, second: Level | None = None) -> Cadence:
    """By trying them on the same failures."""

    def best(cadences: list[Cadence]) -> Cadence:
        return max(cadences, key=lambda cadence: kept_s(stretches, cadence).sum())

    def with_multiple(interval_s: float, multiple: int) -> Cadence:
        # The second level must be written before it is due again.
        least = math.ceil(second.lag_s / interval_s) if second else 1
        return Cadence(first, interval_s, second, max(multiple, least))

    shortest_s = max(step_s, first.lag_s)
    intervals_s = np.geomspace(shortest_s, max(shortest_s, LONGEST_S), _INTERVALS).tolist()
    if second is None:
        return best([Cadence(first, interval_s) for interval_s in intervals_s])
    coarse = best(
        [with_multiple(interval_s, multiple) for interval_s in intervals_s[::6] for multiple in _MULTIPLES]
    )
    span_s = coarse.interval_s * coarse.multiple
    return best([with_multiple(interval_s, max(1, round(span_s / interval_s))) for interval_s in intervals_s])
