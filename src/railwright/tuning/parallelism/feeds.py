"""The ways to feed a grid's pipeline, less those that surely do not fit in memory.

A grid has hundreds. Ordering the passes of each, as the exact peak needs, would take most of a search.
"""

import math
from dataclasses import dataclass
from itertools import product

import numpy as np

from railwright.arrays import Floats, Longs, floats
from railwright.tuning.parallelism.space import Layout, Space, varied
from railwright.workloads.training.memory import RUNTIME_BYTES, activation_bytes, state_bytes
from railwright.workloads.training.run import Run

_ROUNDING = 1 + 1e-9  # the exact peak is summed in another order


@dataclass(frozen=True)
class Feed:
    choice: Layout
    """The micro-batch, recomputation and virtual stages."""
    unchunked: Run
    """With the first two only."""
    parts: Floats
    """Of each chunk, with the third."""


def room_bytes(run: Run) -> float:
    return run.fabric.cluster.node.accelerator.memory_bytes or math.inf


def feeds_that_may_fit(grid: Run, space: Space, shardings: list[Layout]) -> list[Feed]:
    """In the order of `space`. Each of the rest is too large with all of these shardings."""
    choices = [
        {"micro_batch": n, "recompute": r} for n, r in product(space["micro_batch"], space["recompute"])
    ]
    batches = [(choice, run) for choice in choices if (run := varied(grid, choice))]
    if not batches:
        return []
    full, kept = np.swapaxes([activation_bytes(run) for _, run in batches], 0, 1)
    counts, found = np.array([run.split.micro_batches for _, run in batches]), []
    for stages in space["virtual_stages"]:
        runs = [run for each in shardings if (run := varied(grid, each | {"virtual_stages": stages}))]
        if not runs:
            continue
        least = least_bytes(runs, full, kept, counts)
        found.append((stages, runs[0].parts, least <= room_bytes(grid) * _ROUNDING))
    return [
        Feed(choice | {"virtual_stages": stages}, run, parts)
        for i, (choice, run) in enumerate(batches)
        for stages, parts, may_fit in found
        if may_fit[i]
    ]


def least_bytes(runs: list[Run], full: Floats, kept: Floats, micro_batches: Longs) -> Floats:
    """What the leanest of `runs`, which differ in sharding, holds just before its first backward passes.

    The rest have a row for each way to batch: `activation_bytes`, and the micro-batches of a step.
    """
    run = runs[0]
    passes = _early_passes(run, micro_batches)
    in_flight = ((kept @ run.parts.T).reshape(passes.shape) * passes).sum(axis=1)
    recomputed = ((full - kept)[:, None] * (run.by_stage(run.parts) > 0)).max(axis=2)
    states = np.array([sum(state_bytes(each).values()) for each in runs]).reshape(len(runs), 1, -1)
    return floats((states + in_flight + recomputed + RUNTIME_BYTES).max(axis=2).min(axis=0))


def _early_passes(run: Run, micro_batches: Longs) -> Longs:
    """By row, virtual stage and stage: forward passes before any backward one, as `order_passes` has them."""
    stages, virtual, count = run.split.pp, run.split.virtual_stages, micro_batches[:, None, None]
    if run.job.parallel.schedule == "gpipe":
        return np.broadcast_to(count, (len(count), virtual, stages))
    later, turn = np.arange(stages)[::-1], np.arange(virtual)[:, None]
    if virtual == 1:
        return np.minimum(count, later + 1)
    rounds = np.maximum(1, count // stages)
    sizes = [(count // rounds + (i < count % rounds)) * (i < rounds) for i in range(2)]
    early = 2 * later + (virtual - 1) * sizes[0] + 1
    first = np.clip(early - turn * sizes[0], 0, sizes[0])
    second = np.clip(early - virtual * sizes[0] - turn * sizes[1], 0, sizes[1])
    return np.asarray(first + second)
