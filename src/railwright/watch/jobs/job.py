"""One job, with a row for each rank. A report writes a few cells, and a tick reads whole columns."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from railwright.arrays import Flags, Floats
from railwright.watch.jobs.history import History
from railwright.watch.jobs.messages import MAX_MARKS, MAX_RECORD_BYTES, MAX_SPAN_NAME_LENGTH, MAX_SPANS
from railwright.watch.monitor.signs import Sign
from railwright.watch.wire.watch_pb2 import Rank, Step

ABSENT = -1
"""The state of a rank that has not reported, or that the job has left behind."""
_LONGEST_S = 1e9


class Columns:
    """Each is a memoryview, whose cells Python writes much faster than an array's."""

    def __init__(self, size: int) -> None:
        self.state, self.pid = np.full(size, ABSENT).data, np.zeros(size, int).data
        self.steps, self.heard_s, self.waiting_s, self.stalled_s = (_column(size) for _ in range(4))


class Sums:
    """Of each rank's steps since the last sample of the job's history."""

    def __init__(self, size: int) -> None:
        self.steps, self.duration_s, self.communication_s = (_column(size) for _ in range(3))
        self.size_bytes, self.collectives = _column(size), _column(size)
        self.marked_s: dict[str, memoryview[float]] = {}

    def add(self, rank: int, step: Step, mark_names: dict[str, None]) -> None:
        duration_s, communication_s = step.duration_s, step.communication_s
        if not (0 < duration_s < _LONGEST_S and communication_s >= 0):
            return
        self.steps[rank] += 1 + step.merged
        self.duration_s[rank] += duration_s
        self.communication_s[rank] += min(communication_s, duration_s)
        self.size_bytes[rank] += step.communicated_bytes
        self.collectives[rank] += step.collectives
        for span in step.spans[:MAX_SPANS]:
            if span.is_collective or not 0 <= span.duration_s < _LONGEST_S:
                continue
            if (name := span.name[:MAX_SPAN_NAME_LENGTH]) not in self.marked_s:
                if name not in mark_names and len(mark_names) >= MAX_MARKS:
                    continue
                mark_names[name], self.marked_s[name] = None, _column(len(self.steps))
            self.marked_s[name][rank] += span.duration_s


def _column(size: int) -> "memoryview[float]":
    return np.zeros(size).data.cast("B").cast("d")


def values(column: "memoryview[float] | memoryview[int]") -> Floats:
    return np.asarray(column)


@dataclass
class Job:
    name: str
    size: int
    began_s: float
    """Of the sums."""
    columns: Columns
    sums: Sums
    history: History = field(default_factory=History)
    homes: dict[int, str] = field(default_factory=dict)
    hosts: frozenset[str] = frozenset()
    have_homes_changed: bool = False
    has_restarted: bool = False
    mark_names: dict[str, None] = field(default_factory=dict)
    records: dict[int, bytes] = field(default_factory=dict)
    state: str = "starting"
    steps: int = 0
    steps_at_loss: int | None = None
    """When a rank was first seen to be gone."""
    first_dead: tuple[int, str] | None = None
    """The rank of this run that was first reported dead, and its host."""
    heard_since_s: dict[str, float] = field(default_factory=dict)
    """By host, while some rank is not heard."""
    pace_signs: Sequence[Sign] = ()
    verdict: tuple[float, int, Sequence[Sign]] | None = None
    """When the flight records were last read, how many there were, and what they showed."""
    port_rows: tuple[object, np.ndarray] | None = None
    """The table's rows for its hosts, and the index that they are of."""

    def take(self, host: str, sent: Rank, now_s: float) -> bool:
        """Whether it is of this run of the job."""
        rank, state, columns = sent.rank, sent.state, self.columns
        if columns.pid[rank] != sent.pid or self.homes.get(rank) != host:
            is_known = columns.state[rank] != ABSENT
            was_dropped = bool(sent.pid) and columns.pid[rank] == sent.pid
            if state != Rank.RUNNING and (is_known or was_dropped):
                return False  # an agent still lists a process that the job has replaced or left behind
            self.has_restarted |= is_known
            self.have_homes_changed |= self.homes.get(rank) != host
            columns.pid[rank], self.homes[rank] = sent.pid, host
        columns.state[rank], columns.steps[rank], columns.heard_s[rank] = state, sent.steps, now_s
        if state == Rank.DEAD and self.first_dead is None:
            self.first_dead = rank, host
        stalled_s = sent.stalled_s
        if self.records and stalled_s < columns.stalled_s[rank]:
            self.records.pop(rank, None)
        columns.waiting_s[rank], columns.stalled_s[rank] = sent.waiting_s, stalled_s
        if (record := sent.flight_record) and len(record) <= MAX_RECORD_BYTES:
            self.records[rank] = record
        for step in sent.finished_steps:
            self.sums.add(rank, step, self.mark_names)
        return True

    def drop(self, ranks: Flags) -> None:
        values(self.columns.state)[ranks] = ABSENT
        for rank in np.flatnonzero(ranks).tolist():
            self.have_homes_changed |= self.homes.pop(rank, None) is not None
            self.records.pop(rank, None)
        if self.first_dead and ranks[self.first_dead[0]]:
            self.first_dead = None

    @property
    def subject(self) -> str:
        return f"job {self.name}"

    @property
    def stall_subject(self) -> str:
        """An alert keeps its deepest cause, so that of a past stall must not live on in a straggler's."""
        return f"stall of job {self.name}"


def new_job(name: str, size: int, now_s: float) -> Job:
    return Job(name, size, now_s, Columns(size), Sums(size))
