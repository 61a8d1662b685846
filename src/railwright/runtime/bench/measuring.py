"""One rank's part in a benchmark: it times each size, and checks what came out."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import count, product
from typing import Any

import numpy as np

from railwright.collectives.schedule import bus_factor, has_blocks
from railwright.runtime.bench.options import Options
from railwright.runtime.bench.patterns import Pattern, as_argument, count_wrong, fill, storage_of
from railwright.runtime.communicator import Communicator

_BLOCK_BYTES = 16  # nccl-tests rounds each rank's block down to this
_SPOILT = 0xFF  # as bytes of an item, it equals no right result
_pattern = lru_cache(8)(Pattern)


@dataclass(frozen=True)
class Timing:
    time_us: float
    algbw_gbs: float
    busbw_gbs: float
    wrong: int | None
    """Items, over all ranks. None if they were not checked."""


@dataclass(frozen=True)
class Row:
    size_bytes: int
    count: int
    type: str
    op: str
    root: int
    out_of_place: Timing
    in_place: Timing


@dataclass(frozen=True)
class _Trial:
    """One call, with its buffers."""

    group: Communicator
    options: Options
    datatype: str
    op: str
    root: int
    items: int
    """Of one rank's block, where there are blocks."""
    source: Any
    target: Any

    def bound(self, calls: object) -> Any:
        keywords: dict[str, object] = {"algorithm": self.options.algorithm}
        keywords |= {"op": self.op} if self.op != "none" else {}
        keywords |= {"root": self.root} if self.root >= 0 else {}
        source = as_argument(self.source, self.datatype)
        target = source if self.target is self.source else as_argument(self.target, self.datatype)
        return partial(getattr(calls, self.options.collective), source, target, **keywords)

    def prepare(self, seed: int) -> Pattern:
        pattern = _pattern(self.datatype, self.op, self.group.size, seed)
        self.target.view(np.uint8).fill(_SPOILT)
        fill(self.source, pattern.of_rank(self.group.rank))
        return pattern


def measure(group: Communicator, options: Options) -> Iterator[Row]:
    """Every rank gets the same rows."""
    memory = np.empty((2, -(-max(options.sizes_bytes) // 64) * 64), np.uint8)
    roots = range(group.size) if options.root is None else [options.root]
    roots = roots if options.collective in ("broadcast", "reduce") else [-1]
    blocks = group.size if has_blocks(options.collective) else 1
    for datatype, op, root in product(options.types, options.ops, roots):
        storage = storage_of(datatype)
        for _ in range(options.run_cycles) if options.run_cycles else count():
            for size_bytes in options.sizes_bytes:
                block_bytes = size_bytes // blocks
                block_bytes -= block_bytes % (
                    _BLOCK_BYTES if has_blocks(options.collective) else storage.itemsize
                )
                items, size_bytes = block_bytes // storage.itemsize, block_bytes * blocks
                first, second = (half[:size_bytes].view(storage) for half in memory)
                timings = [
                    _timing(_Trial(group, options, datatype, op, root, items, *buffers), size_bytes)
                    for buffers in _buffers(
                        options, first, second, slice(group.rank * items, (group.rank + 1) * items)
                    )
                ]
                yield Row(size_bytes, items, datatype, op, root, *timings)


def _buffers(options: Options, first: Any, second: Any, own: slice) -> list[tuple[Any, Any]]:
    """The input and the output: out of place, and then in place."""
    if options.collective == "all_gather":
        return [(first[own], second), (first[own], first)]
    if options.collective == "reduce_scatter":
        return [(first, second[own]), (first, first[own])]
    return [(first, second), (first, first)]


def _timing(trial: _Trial, size_bytes: int) -> Timing:
    group, options = trial.group, trial.options
    own_s, wrong = _time_s(trial), sum(_wrong(trial, seed) for seed in range(options.check))
    times_s, wrongs = group.all_gather(np.array([own_s, wrong], float)).T
    time_s = float((times_s[0], times_s.mean(), times_s.min(), times_s.max())[options.average])
    algbw_gbs = size_bytes / time_s / 1e9
    busbw_gbs = algbw_gbs * bus_factor(options.collective, group.size)
    return Timing(time_s * 1e6, algbw_gbs, busbw_gbs, int(wrongs.sum()) if options.check else None)


def _time_s(trial: _Trial) -> float:
    group, options = trial.group, trial.options
    call, start = trial.bound(group), trial.bound(group.start)
    trial.prepare(0)

    def together() -> None:
        for handle in [start() for _ in range(options.agg_iters)]:
            handle.wait()

    def in_turn() -> None:
        for _ in range(options.agg_iters):
            call()
            if options.blocking == 1:
                group.barrier()

    iteration = in_turn if options.blocking in (1, 2) else together if options.agg_iters > 1 else call
    for _ in range(options.warmup_iters):
        iteration()
    total_s, rounds = 0.0, options.iters if options.blocking == 3 else 1
    for _ in range(rounds):
        group.barrier()
        started = time.perf_counter()
        for _ in range(options.iters // rounds):
            iteration()
        total_s += time.perf_counter() - started
    return total_s / (options.iters * options.agg_iters)


def _wrong(trial: _Trial, seed: int) -> int:
    pattern, out = trial.prepare(seed), trial.target
    trial.bound(trial.group)()
    rank, size, collective = trial.group.rank, trial.group.size, trial.options.collective
    is_apart = not np.may_share_memory(trial.source, out)
    wrong = count_wrong(trial.source, pattern.of_rank(rank)) if is_apart else 0
    match collective:
        case "all_gather" | "all_to_all":
            offset = rank * trial.items if collective == "all_to_all" else 0
            blocks = enumerate(out.reshape(size, trial.items))
            return wrong + sum(count_wrong(block, pattern.of_rank(other), offset) for other, block in blocks)
        case "broadcast" | "send_recv":
            sender = trial.root if collective == "broadcast" else (rank - 1) % size
            return wrong + count_wrong(out, pattern.of_rank(sender))
        case "reduce" if rank != trial.root:
            return wrong
    return wrong + count_wrong(
        out, pattern.reduced, rank * trial.items if collective == "reduce_scatter" else 0
    )
