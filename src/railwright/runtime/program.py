"""One rank's part in a schedule, as tasks for the transport.

Steps are not run in lockstep. Each task follows only those that touch its slots before it, which keeps the
order of every reduction and lets all else overlap. A slot is read from the input until it is first written,
so a separate output costs no copy.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from railwright.arrays import Longs
from railwright.collectives.relays import relay_order
from railwright.collectives.schedule import Phase, Schedule, Step, has_blocks
from railwright.errors import bad_input

# These two follow native/transport/plan.hpp.
Region = IntEnum("Region", "INPUT OUTPUT SCRATCH", start=0)
Action = IntEnum("Action", "SEND RECEIVE RECEIVE_REDUCE COPY REDUCE DIVIDE", start=0)


class Place(NamedTuple):
    """A slot of the caller's buffers, or the nth of the scratch space."""

    region: int
    slot: int


class _Task(NamedTuple):
    action: int
    peer: int
    src_slot: int
    dst_slot: int
    source: Place
    operand: Place
    target: Place


class _Move(NamedTuple):
    src: int
    dst: int
    src_slot: int
    dst_slot: int
    reduce: bool


@dataclass(frozen=True)
class Program:
    """It holds for any size. `task_rows` turns its slots into bytes."""

    schedule: Schedule
    rank: int
    tasks: Longs
    """The fields of _Task, as columns."""
    order: Longs
    peers: frozenset[int]


_NOWHERE = Place(Region.INPUT, 0)


def compile_program(schedule: Schedule, rank: int, *, in_place: bool, averages: bool = False) -> Program:
    """`in_place` means that the output is the input, or the rank's own block of it, or the reverse."""
    if schedule.actors != schedule.ranks:
        raise bad_input("the schedule needs switches that reduce", remedy="Choose another algorithm.")
    writer = _Writer(schedule, rank, in_place)
    for phase in schedule.phases:
        for moves in _rounds(schedule, phase, rank):
            writer.add_round(moves, is_paced=phase.waits == "step")
    writer.finish(averages and schedule.ranks > 1)
    rows = [(*task[:4], *task.source, *task.operand, *task.target) for task in writer.tasks]
    return Program(
        schedule,
        rank,
        np.array(rows, np.int64).reshape(-1, 10),
        np.array(writer.order, np.int64).reshape(-1, 3),
        frozenset(task.peer for task in writer.tasks) - {rank},
    )


def _rounds(schedule: Schedule, phase: Phase, rank: int) -> Iterator[list[_Move]]:
    """The rank's moves, in sets whose reads all come before their writes."""
    steps = map(phase.step, range(phase.steps))
    if phase.waits == "step":
        yield from (list(_own_moves(schedule, step, rank)) for step in steps)
    elif phase.waits == "nothing":
        yield [move for step in steps for move in _own_moves(schedule, step, rank)]
    else:
        together = list(steps)
        is_own = np.concatenate([(step.src == rank) | (step.dst == rank) for step in together])
        depths, _ = relay_order(schedule, together, np.ones(len(is_own), np.float32))
        moves = [move for step in together for move in _own_moves(schedule, step, rank)]
        by_depth = defaultdict(list)
        for depth, move in zip(depths[is_own].tolist(), moves, strict=True):
            by_depth[depth].append(move)
        yield from (by_depth[depth] for depth in sorted(by_depth))


def _own_moves(schedule: Schedule, step: Step, rank: int) -> Iterator[_Move]:
    def nth(first: int, i: int) -> int:
        slot = first + i * step.stride
        return slot % schedule.slots if first < schedule.slots else slot

    own = np.flatnonzero((step.src == rank) | (step.dst == rank))
    columns = (step.src, step.dst, step.src_slot, step.dst_slot, step.count, step.reduce)
    for src, dst, src_slot, dst_slot, count, reduce in zip(*(c[own].tolist() for c in columns), strict=True):
        for i in range(count):
            yield _Move(src, dst, nth(src_slot, i), nth(dst_slot, i), reduce)


class _Writer:
    """Follows where each slot's value is, and who has last read and written each place."""

    def __init__(self, schedule: Schedule, rank: int, in_place: bool) -> None:
        self.tasks: list[_Task] = []
        self.order: list[tuple[int, int, bool]] = []
        self._rank = rank
        self._results = _result_slots(schedule, rank)
        self._homes = {slot: Place(Region.OUTPUT, slot) for slot in self._results}
        self._values = dict(self._homes) if in_place else {}
        self._scratch_slots = 0
        self._writers: dict[Place, int] = {}
        self._readers: dict[Place, list[int]] = defaultdict(list)
        self._pace: list[int] = []

    def add_round(self, moves: list[_Move], *, is_paced: bool) -> None:
        rank = self._rank
        moves = [m for m in moves if m.src != m.dst or m.src_slot != m.dst_slot or m.reduce]
        written = {move.dst_slot for move in moves if move.dst == rank}
        sources, last = {}, {}
        for move in (move for move in moves if move.src == rank):
            source = self._value(move.src_slot)
            if move.dst != rank:
                # Data that is there from the start would all leave at once, where the schedule takes turns.
                awaits = self._pace if is_paced and source not in self._writers else []
                last[Action.SEND] = self._add(Action.SEND, move.dst, move, source, awaits=awaits)
            elif move.src_slot in written:
                sources[move] = self._new_scratch()
                self._add(Action.COPY, rank, move, source, target=sources[move])
            else:
                sources[move] = source
        for move in (move for move in moves if move.dst == rank):
            operand = self._value(move.dst_slot) if move.reduce else None
            target = self._values[move.dst_slot] = self._home(move.dst_slot)
            if move.src == rank:
                self._add(
                    Action.REDUCE if move.reduce else Action.COPY, rank, move, sources[move], operand, target
                )
            else:
                action = Action.RECEIVE_REDUCE if move.reduce else Action.RECEIVE
                last[Action.RECEIVE] = self._add(action, move.src, move, None, operand, target)
        self._pace = list(last.values()) or self._pace

    def finish(self, divides: bool) -> None:
        for slot in self._results:
            value, home = self._value(slot), self._homes[slot]
            if divides or value != home:
                move = _Move(self._rank, self._rank, slot, slot, False)
                self._add(Action.DIVIDE if divides else Action.COPY, self._rank, move, value, target=home)

    def _value(self, slot: int) -> Place:
        return self._values.get(slot, Place(Region.INPUT, slot))

    def _home(self, slot: int) -> Place:
        if slot not in self._homes:
            self._homes[slot] = self._new_scratch()
        return self._homes[slot]

    def _new_scratch(self) -> Place:
        self._scratch_slots += 1
        return Place(Region.SCRATCH, self._scratch_slots - 1)

    def _add(
        self,
        action: int,
        peer: int,
        move: _Move,
        source: Place | None,
        operand: Place | None = None,
        target: Place | None = None,
        awaits: Sequence[int] = (),
    ) -> int:
        index = len(self.tasks)
        follows = {self._writers[place] for place in (source, operand, target) if place in self._writers}
        if target:
            follows.update(self._readers.pop(target, ()))
            self._writers[target] = index
        if source and source != target:
            self._readers[source].append(index)
        self.order += [(index, earlier, False) for earlier in sorted(follows)]
        self.order += [(index, earlier, True) for earlier in awaits]
        places = (place or _NOWHERE for place in (source, operand, target))
        self.tasks.append(_Task(action, peer, move.src_slot, move.dst_slot, *places))
        return index


def _result_slots(schedule: Schedule, rank: int) -> range:
    if schedule.collective == "reduce_scatter":
        per_block = schedule.slots // schedule.ranks
        return range(rank * per_block, (rank + 1) * per_block)
    if schedule.collective == "reduce" and rank != schedule.root:
        return range(0)
    return range(schedule.output, schedule.output + schedule.slots)


def task_rows(program: Program, count: int, item_bytes: int) -> Longs:
    """For a buffer of `count` items, or for blocks of that many where each rank has a block."""
    schedule = program.schedule
    blocks = schedule.ranks if has_blocks(schedule.collective) else 1
    per_block = schedule.slots // blocks
    block, part = np.divmod(np.arange(schedule.slots + 1), per_block)
    bounds = (block * count + part * count // per_block) * item_bytes
    # The input of an all_gather and the output of a reduce_scatter are the rank's own block alone.
    own = bounds - program.rank * count * item_bytes
    starts_in = own if schedule.collective == "all_gather" else bounds
    starts_out = own if schedule.collective == "reduce_scatter" else bounds
    return _in_bytes(program, starts_in, starts_out, even=True)


def uneven_task_rows(program: Program, send_bytes: Longs, receive_bytes: Longs) -> Longs:
    """For an all_to_all that sends each block straight to its rank."""
    starts_in, starts_out = (np.concatenate([[0], np.cumsum(sizes)]) for sizes in (send_bytes, receive_bytes))
    return _in_bytes(program, starts_in, starts_out, even=False)


def _in_bytes(program: Program, starts_in: Longs, starts_out: Longs, *, even: bool) -> Longs:
    schedule, tasks = program.schedule, program.tasks
    sizes = np.diff(starts_in)
    widest = -(-int(sizes.max()) // 64) * 64
    row_sizes = np.full(schedule.row, sizes.max())
    row_sizes[: schedule.slots] = sizes
    row_sizes[schedule.output : schedule.output + schedule.slots] = np.diff(starts_out)
    sent, received = row_sizes[tasks[:, 2]], row_sizes[tasks[:, 3]]
    # A scratch slot is as wide as any, and carries only as much as the other end of a move.
    lengths = np.minimum(sent, received) if even else np.where(tasks[:, 0] == Action.SEND, sent, received)

    regions, slots = tasks[:, 4::2], tasks[:, 5::2]
    inside = slots % schedule.slots
    offsets = np.where(regions == Region.INPUT, starts_in[inside], starts_out[inside])
    offsets = np.where(regions == Region.SCRATCH, slots * widest, np.maximum(offsets, 0))
    rows = np.empty((len(tasks), 9), np.int64)
    rows[:, :2], rows[:, 2], rows[:, 3::2], rows[:, 4::2] = tasks[:, :2], lengths, regions, offsets
    return rows


def needs_equal_slots(schedule: Schedule) -> bool:
    """Whether a slot's value may come to lie in another slot of the buffer, which may be shorter."""
    steps = (phase.step(i) for phase in schedule.phases for i in range(phase.steps))
    return any(
        ((s.src_slot != s.dst_slot) & (s.dst_slot < schedule.output + schedule.slots)).any() for s in steps
    )
