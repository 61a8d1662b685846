"""A program that has started MPI. Its library owns the line to the launcher, so the ranks meet through it."""

import sys
from typing import Any

import numpy as np

from railwright.runtime.launching.environment import somebody_absent
from railwright.runtime.launching.roll_call import polls
from railwright.runtime.meeting import Meeting

_TESTS_PER_POLL = 100  # MPI moves on only while it is called
_abandoned: list[object] = []  # a collective cannot be cancelled, so its buffers must stay


def meet(timeout_s: float) -> Meeting:
    world = sys.modules["mpi4py.MPI"].COMM_WORLD
    rank, size = world.Get_rank(), world.Get_size()

    def gather(own: Any) -> Any:
        gathered = np.empty((size, len(own)), own.dtype)
        request = world.Iallgather(own, gathered)
        for _ in polls(timeout_s):
            if any(request.Test() for _ in range(_TESTS_PER_POLL)):
                return gathered
        _abandoned.append((request, own, gathered))
        raise somebody_absent(rank, size, timeout_s)

    def exchange(own: bytes) -> list[bytes]:
        lengths = gather(np.array([len(own)]))[:, 0]
        padded = gather(np.frombuffer(own.ljust(lengths.max()), np.uint8))
        return [row[:length].tobytes() for row, length in zip(padded, lengths, strict=True)]

    return Meeting(rank, size, exchange)
