"""From the times that a rank has noted to the steps that it reports."""

from collections import deque
from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

from railwright.watch.jobs.messages import (
    MAX_MARKS,
    MAX_SPAN_NAME_LENGTH,
    MAX_SPANS,
    MAX_STEPS,
    is_traced_step,
)
from railwright.watch.jobs.recorders import Busy, Json

_MOST_KEPT = 16_384
_SUMS = ("duration_s", "communication_s", "communicated_bytes", "collectives")


class Mark(NamedTuple):
    start_ns: int
    end_ns: int
    name: str


class Timeline:
    """The job's thread only appends to `ends` and `marks`. The hook's thread does the rest."""

    def __init__(self) -> None:
        self.ends: deque[tuple[int, int]] = deque(maxlen=_MOST_KEPT)
        """Each step's number, and the time at which it ended."""
        self.marks: deque[Mark] = deque(maxlen=_MOST_KEPT)
        self.edges_ns: deque[int] = deque(maxlen=6)
        """Between the last few steps."""
        self._busy: list[Busy] = []
        self._number = 0

    @property
    def usual_step_s(self) -> float:
        lengths = sorted(b - a for a, b in pairwise(self.edges_ns))
        return lengths[(len(lengths) - 1) // 2] / 1e9 if lengths else 0.0

    def add(self, times: Iterable[Busy]) -> None:
        for busy in times:
            last = self._busy[-1] if self._busy else None
            if last and not busy.is_exact and (last.end_ns, last.name) == (busy.start_ns, busy.name):
                self._busy[-1] = last._replace(end_ns=busy.end_ns)
            else:
                self._busy.append(busy)
        del self._busy[:-_MOST_KEPT]

    def steps(self, until_ns: int, step_bytes: int, step_calls: int, is_traced_rank: bool) -> list[Json]:
        """Those that have ended since the last time. All but the traced ones are summed up."""
        found: list[Json] = []
        waiting, was_traced = deque(sorted(self._busy)), True
        while self.ends and self.ends[0][1] <= until_ns:
            number, end_ns = self.ends.popleft()
            busy, marks = [], []
            while waiting and waiting[0].start_ns < end_ns:
                busy.append(waiting.popleft())
            waiting.extendleft(
                b._replace(start_ns=end_ns, size_bytes=0, is_exact=False) for b in busy if b.end_ns > end_ns
            )
            while self.marks and self.marks[0].start_ns < end_ns:
                marks.append(self.marks.popleft())
            # The first step has no known start, and the clock may have been set back.
            if self.edges_ns and number == self._number + 1 and end_ns > self.edges_ns[-1]:
                step = _step(number, self.edges_ns[-1], end_ns, busy, marks)
                step["communicated_bytes"] += step_bytes
                step["collectives"] += step_calls
                is_traced = is_traced_rank and is_traced_step(number, step["duration_s"])
                if is_traced:
                    step["spans"] += _collective_spans(step["start_ns"], end_ns, busy)
                if is_traced or was_traced:
                    found.append(step)
                else:
                    _merge(found[-1], step)
                was_traced = is_traced
            self._number = number
            self.edges_ns.append(end_ns)
        self._busy = list(waiting)
        return found[-MAX_STEPS:]


def _step(number: int, start_ns: int, end_ns: int, busy: list[Busy], marks: list[Mark]) -> Json:
    covered_ns, reach_ns = 0, start_ns
    for each in busy:
        covered_ns += max(0, min(each.end_ns, end_ns) - max(each.start_ns, reach_ns))
        reach_ns = max(reach_ns, each.end_ns)
    step = {
        "number": number,
        "start_ns": start_ns,
        "duration_s": (end_ns - start_ns) / 1e9,
        "communication_s": covered_ns / 1e9,
        "communicated_bytes": sum(each.size_bytes for each in busy),
        "collectives": sum(each.is_exact for each in busy),
        "merged": 0,
        "spans": [],
    }
    _add_marks(step, [_span(*mark) for mark in marks])
    return step


def _span(start_ns: int, end_ns: int, name: str) -> Json:
    text = str(name).encode(errors="replace")[:MAX_SPAN_NAME_LENGTH].decode(errors="ignore")
    return {"name": text, "start_ns": start_ns, "duration_s": max(0, end_ns - start_ns) / 1e9}


def _collective_spans(start_ns: int, end_ns: int, busy: list[Busy]) -> list[Json]:
    longest = sorted(busy, key=lambda each: each.start_ns - each.end_ns)[: MAX_SPANS - MAX_MARKS]
    return [
        _span(max(each.start_ns, start_ns), min(each.end_ns, end_ns), each.name)
        | {"size_bytes": each.size_bytes, "is_collective": True}
        for each in sorted(longest)
    ]


def _add_marks(step: Json, spans: list[Json]) -> None:
    for span in spans:
        if same := next((each for each in step["spans"] if each["name"] == span["name"]), None):
            same["duration_s"] += span["duration_s"]
        elif len(step["spans"]) < MAX_MARKS:
            step["spans"].append(span)


def _merge(total: Json, step: Json) -> None:
    total |= {key: total[key] + step[key] for key in _SUMS}
    total |= {"number": step["number"], "merged": total["merged"] + 1}
    _add_marks(total, step["spans"])
