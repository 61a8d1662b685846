"""From counters that are reset, wrap and glitch to totals that never fall."""

from collections.abc import Mapping
from dataclasses import dataclass

Key = tuple[str, str]
"""A port, and its counter under the tool's own name."""

LARGEST = 2**60
# A step this small may be a wrap even on a counter that has stood still.
_SMALL_STEP = 1 << 16


@dataclass(slots=True)
class _Past:
    raw: int
    step: int = 0
    before_zero: int = 0
    """What it read before, while it reads zero."""


class Totals:
    """A counter that is missing from a reading keeps its total, and carries on when it returns."""

    def __init__(self) -> None:
        self.values: dict[Key, int] = {}
        self._past: dict[Key, _Past] = {}

    def take(self, readings: Mapping[Key, int]) -> None:
        for key, raw in readings.items():
            past = self._past.get(key)
            if past is None:
                # So that an alert quotes the number that the tool shows.
                self._past[key], self.values[key] = _Past(raw), raw if raw < LARGEST // 2 else 0
            elif raw != past.raw:
                past.step = _step(past, raw)
                past.raw, past.before_zero = raw, 0 if raw else past.raw
                self.values[key] = min(self.values[key] + past.step, LARGEST)

    def forget(self, port: str) -> None:
        for key in [key for key in self.values if key[0] == port]:
            del self.values[key], self._past[key]


def _step(past: _Past, raw: int) -> int:
    if raw > past.raw:
        # Zeros between two larger values were failed queries, and no reset.
        return raw - (past.before_zero if 0 < past.before_zero <= raw else past.raw)
    likely = max(4 * past.step, _SMALL_STEP)
    size = 2**32 if past.raw < 2**32 else 2**64
    # One that stood at its very top had saturated, and has been cleared.
    if past.raw != size - 1 and 0 < (wrapped := raw + size - past.raw) <= likely:
        return wrapped
    # After a reset it has counted from zero. If that is too much to believe, it has only stepped back.
    return raw if raw <= past.raw // 2 and raw <= likely else 0


class Spread:
    """Lets the growth between two rare readings out evenly until the next, so that rates come out right."""

    def __init__(self) -> None:
        self._state: tuple[Mapping[Key, int], Mapping[Key, int], float, float] = {}, {}, 0.0, 1.0

    def take(self, totals: Mapping[Key, int], now_s: float) -> None:
        _, last, last_s, _ = self._state
        self._state = self.at(now_s), dict(totals), now_s, max(now_s - last_s, 1e-3) if last else 1.0

    def at(self, now_s: float) -> dict[Key, int]:
        start, end, start_s, span_s = self._state
        left = min(1.0, max(0.0, 1 - (now_s - start_s) / span_s))
        return {key: total - int((total - start.get(key, total)) * left) for key, total in end.items()}
