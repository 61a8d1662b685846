"""From a call's arguments to what the transport runs. Repeated calls find their plan in a cache."""

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from railwright._transport import Plan
from railwright.arrays import Longs
from railwright.collectives.algorithms import ALGORITHMS, build_schedule
from railwright.collectives.layout import Layout
from railwright.collectives.schedule import Collective, Schedule, has_blocks
from railwright.collectives.verifier import verify
from railwright.errors import bad_input, choose, quoted
from railwright.runtime.buffers import Element
from railwright.runtime.choice import choose_algorithm
from railwright.runtime.group import Group
from railwright.runtime.program import (
    Action,
    Program,
    Region,
    compile_program,
    needs_equal_slots,
    task_rows,
    uneven_task_rows,
)
from railwright.runtime.signatures import arithmetic_for, reduction_named, signature

_BYTE = Element("uint8", 1)
_NO_ORDER = np.zeros((0, 3), np.int64)


class OwnSchedule:
    """A user's schedule as a key of a cache. Its arrays have no hash, so it goes by its identity."""

    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule

    def __hash__(self) -> int:
        return id(self.schedule)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, OwnSchedule) and other.schedule is self.schedule


class _Call(NamedTuple):
    collective: Collective
    algorithm: str | OwnSchedule
    root: int
    in_place: bool
    averages: bool


class Plans:
    def __init__(self, group: Group, layout: Layout) -> None:
        self._group, self._layout, self._rank = group, layout, group.roster.rank
        self.collective = lru_cache(4096)(self._collective)
        self.message = lru_cache(4096)(self._message)
        self.barrier = lru_cache(1)(self._barrier)
        self._program = lru_cache(256)(self._compile)

    def _collective(
        self,
        collective: Collective,
        items: int,
        element: Element,
        op: str | None,
        root: int,
        algorithm: str | OwnSchedule | None,
        in_place: bool,
    ) -> Plan:
        """`items` counts one rank's block, where there are blocks."""
        reduction = "" if op is None else reduction_named(op)
        arithmetic = arithmetic_for(element, reduction)
        blocks = self._layout.ranks if has_blocks(collective) else 1
        if algorithm is None:
            size_bytes, is_one_host = blocks * items * element.size_bytes, self._group.transports == {"shm"}
            algorithm = choose_algorithm(collective, size_bytes, self._layout, is_one_host=is_one_host)
        elif not isinstance(algorithm, OwnSchedule):
            algorithm = choose(algorithm, ALGORITHMS, "algorithm")
        program = self._program(_Call(collective, algorithm, root, in_place, reduction == "average"))
        parts = program.schedule.slots // blocks
        if isinstance(algorithm, OwnSchedule) and items % parts and needs_equal_slots(program.schedule):
            raise bad_input(
                f"the schedule moves data between slots, and {items:,} items do not make {parts} equal ones",
                remedy=f"Pad the buffer to a multiple of {parts}.",
            )
        name = algorithm if isinstance(algorithm, str) else "a schedule of its own"
        call = signature(collective, items, element, reduction, root, name)
        return Plan(task_rows(program, items, element.size_bytes), program.order, call, *arithmetic, True)

    def uneven(self, send_bytes: Longs, receive_bytes: Longs, element: Element) -> Plan:
        program = self._program(_Call("all_to_all", "direct", 0, False, False))
        rows = uneven_task_rows(program, send_bytes, receive_bytes)
        return Plan(rows, program.order, signature("uneven all_to_all", 0, element), 0, 0, True)

    def _barrier(self) -> Plan:
        program = self._program(_Call("all_reduce", "recursive-doubling", 0, True, False))
        return Plan(task_rows(program, 0, 1), program.order, signature("barrier", 0, _BYTE), 0, 0, True)

    def _message(self, peer: int, items: int, element: Element, sends: bool) -> Plan:
        if peer == self._rank:
            raise bad_input(f"rank {peer} cannot send to itself")
        self._group.reach([peer])
        action, size_bytes = Action.SEND if sends else Action.RECEIVE, items * element.size_bytes
        row = [action, peer, size_bytes, Region.INPUT, 0, Region.INPUT, 0, Region.OUTPUT, 0]
        return Plan(np.array([row], np.int64), _NO_ORDER, signature("send", items, element), 0, 0, True)

    def _compile(self, call: _Call) -> Program:
        layout = replace(self._layout, root=call.root)
        if isinstance(call.algorithm, str):
            schedule = build_schedule(call.collective, call.algorithm, layout)
        else:
            schedule = call.algorithm.schedule
            made_for = (schedule.collective, schedule.ranks, schedule.root)
            if made_for != (wanted := (call.collective, layout.ranks, call.root)):
                raise bad_input(
                    f"the schedule's collective, ranks and root are {quoted(made_for)}, not {wanted}"
                )
            verify(schedule)
        program = compile_program(schedule, self._rank, in_place=call.in_place, averages=call.averages)
        self._group.reach(program.peers)
        return program
