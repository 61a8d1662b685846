"""Times that a layout cannot beat. The search is exact only because none of them is ever too high."""

from collections.abc import Iterator
from functools import cached_property
from itertools import product

import numpy as np

from railwright.arrays import Floats
from railwright.tuning.parallelism.space import Layout, Space, varied
from railwright.workloads.training.compute import compute_s, optimizer_s
from railwright.workloads.training.constants import Gpu, Stack, fitted_constants
from railwright.workloads.training.run import Run
from railwright.workloads.training.step import time_step
from railwright.workloads.training.traffic import Exchange, Traffic


def compute_bounds(run: Run, space: Space) -> Iterator[tuple[float, Layout]]:
    """For each way to feed this grid's pipeline, its step if all communication were free."""
    parts = {
        stages: each.parts
        for stages in space["virtual_stages"]
        if (each := varied(run, {"virtual_stages": stages}))
    }
    for micro_batch, recompute in product(space["micro_batch"], space["recompute"]):
        choice = {"micro_batch": micro_batch, "recompute": recompute}
        if each := varied(run, choice):
            by_part_s = compute_s(each, *_constants(run)).sum(axis=(0, 2))
            for stages, held in parts.items():
                yield _pipeline_s(each, held @ by_part_s), choice | {"virtual_stages": stages}


def _pipeline_s(run: Run, by_chunk_s: Floats) -> float:
    """A stage does all its work after one forward and before one backward pass of each stage before it."""
    first_s = by_chunk_s[: run.split.pp]
    return float((run.split.micro_batches * run.by_stage(by_chunk_s) + np.cumsum(first_s) - first_s).max())


class _WithoutData(Traffic):
    """Weights and gradients never move. They only ever add to a step."""

    @cached_property
    def gathers(self) -> list[Exchange]:
        return []

    @cached_property
    def reductions(self) -> list[Exchange]:
        return []

    def _sharded_calls(self) -> list[Exchange]:
        return []


def passes_s(run: Run) -> float:
    """The step without weights, gradients and the optimiser. So it holds for every sharding."""
    step = time_step(_WithoutData(run), fitted_constants())
    return step.time_s - step.spent_s["optimizer"]


def update_s(run: Run) -> float:
    return optimizer_s(run, *_constants(run))


def _constants(run: Run) -> tuple[Gpu, Stack]:
    constants = fitted_constants()
    return constants.gpu(run.fabric.cluster.node.accelerator), constants.stacks[run.job.software]
