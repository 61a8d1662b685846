"""Who waits for whom, from the flight recorders of a job that hangs."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from heapq import merge

from railwright.evidence.text import pattern
from railwright.facts.job import Call, FlightRecord

# In the others, ranks may give inputs of different sizes.
_EVEN = (
    "all_reduce",
    "allreduce",
    "broadcast",
    "reduce",
    "_all_gather_base",
    "_reduce_scatter_base",
    "all_gather_into_tensor",
)


@dataclass(frozen=True)
class Mismatch:
    group: str
    sequence: int
    ranks: Mapping[str, list[int]]
    """By what they called, the most common first."""
    calls: Mapping[int, Call]


@dataclass
class Waits:
    records: Mapping[int, FlightRecord]
    members: dict[str, tuple[int, ...]] = field(default_factory=dict)
    blocked: dict[int, Call] = field(default_factory=dict)
    """Each rank's first unfinished call. The later ones only queue behind it."""
    calls: dict[tuple[str, int], dict[int, Call]] = field(default_factory=lambda: defaultdict(dict))
    last: dict[str, dict[int, int]] = field(default_factory=lambda: defaultdict(dict))
    """By group and rank, the number of its latest collective."""

    def __post_init__(self) -> None:
        for rank, record in self.records.items():
            self.members |= record.groups
            for call in record.calls:
                if not call.is_p2p and call.operation != "coalesced":
                    self.calls[call.group, call.sequence].setdefault(rank, call)
                    self.last[call.group][rank] = max(call.sequence, self.last[call.group].get(rank, 0))
            # A dump that is cut off does not show where its rank stands.
            pending = (call for call in record.calls if not call.is_done and call.operation != "coalesced")
            if record.is_whole and (first := next(pending, None)):
                self.blocked[rank] = first
        for group, ranks in self.last.items():
            self.members[group] = (
                tuple(sorted({*self.members.get(group, ()), *ranks}))
                if not set(ranks) <= set(self.members.get(group, ()))
                else self.members[group]
            )

    def _has_finished(self, rank: int, group: str, sequence: int) -> bool:
        """A call may have left the rank's ring buffer, in which case a later one shows that it is past."""
        call = self.calls[group, sequence].get(rank)
        return call.is_done if call else self.last[group].get(rank, 0) > sequence

    def is_known(self, rank: int) -> bool:
        return rank in self.records and self.records[rank].is_whole

    @cached_property
    def mismatch(self) -> Mismatch | None:
        """The earliest collective that ranks disagree about."""
        found = []
        for (group, sequence), calls in self.calls.items():
            kinds: dict[str, list[int]] = defaultdict(list)
            for rank, call in sorted(calls.items()):
                kinds[
                    f"{call.operation} of {call.shape}"
                    if (call.is_railwright or call.operation in _EVEN) and call.shape
                    else call.operation
                ].append(rank)
            if len(kinds) > 1:
                ordered = dict(sorted(kinds.items(), key=lambda kind: -len(kind[1])))
                found.append(
                    (
                        min(call.created_ns for call in calls.values()),
                        Mismatch(group, sequence, ordered, calls),
                    )
                )
        return min(found, key=lambda pair: pair[0])[1] if found else None

    @cached_property
    def awaited(self) -> dict[Call, tuple[list[int], list[int]]]:
        """For each call that blocks ranks: those ranks, and the ones that have not reached it."""
        waiting: dict[tuple[str, int, str], list[int]] = defaultdict(list)
        for rank, call in sorted(self.blocked.items()):
            waiting[call.group, call.sequence, call.operation if call.is_p2p else ""].append(rank)
        found = {}
        for (group, sequence, _), ranks in waiting.items():
            call, members = self.blocked[ranks[0]], self.members.get(group, ())
            if call.is_p2p:
                peers = pattern(r"(?:->|<-)(\d{1,8})").findall(call.operation)
                late = [members[int(peer)] for peer in peers if int(peer) < len(members)]
            else:
                there = set(ranks)
                late = [
                    rank
                    for rank in members
                    if rank not in there and not self._has_finished(rank, group, sequence)
                ]
            found[call] = ranks, late
        return found

    @cached_property
    def left_behind(self) -> list[int]:
        """Ranks that are blocked in a collective that all the others have finished."""
        found = []
        for call, (ranks, late) in self.awaited.items():
            finished = set(self.members.get(call.group, ())).difference(ranks, late)
            # The root of a broadcast or a reduce can finish while a slow link holds up the rest.
            is_rooted = call.operation in ("broadcast", "reduce")
            if call.is_p2p or call.is_railwright:
                continue
            if not late and finished and not (is_rooted and len(ranks) > len(finished)):
                found += ranks
        return sorted(found)


def joined(records: Sequence[FlightRecord]) -> FlightRecord:
    """A rank's last dump from PyTorch and its last from railwright, since a job may use both."""
    *others, last = {each.is_railwright: each for each in records}.values()
    for other in others:
        last = replace(
            last,
            groups={**other.groups, **last.groups},
            titles={**other.titles, **last.titles},
            calls=tuple(merge(other.calls, last.calls, key=lambda call: call.created_ns)),
            is_whole=other.is_whole and last.is_whole,
        )
    return last


def cycle(awaited: Mapping[Call, tuple[Sequence[int], Sequence[int]]]) -> list[Call]:
    """Collectives that each wait for a rank that is blocked in the next."""
    home = {rank: call for call, (ranks, _) in awaited.items() for rank in ranks}
    walk: list[Call] = []
    call = next((call for call, (_, late) in awaited.items() if late and not call.is_p2p), None)
    while call and call not in walk:
        walk.append(call)
        call = next((home[rank] for rank in awaited[call][1] if rank in home), None)
    ring = walk[walk.index(call) :] if call else []
    return ring if any(not call.is_p2p for call in ring) else []
