"""Times that a layout cannot beat. The search is exact only because none of them is ever too high."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from railwright.arrays import Floats
from railwright.tuning.parallelism.feeds import Feed
from railwright.tuning.parallelism.space import Layout
from railwright.workloads.training.compute import optimizer_s
from railwright.workloads.training.constants import Gpu, Stack, fitted_constants
from railwright.workloads.training.run import Run
from railwright.workloads.training.step import layer_times_s, time_step
from railwright.workloads.training.traffic import Exchange, Traffic

LayerTimes = dict[tuple[int, str], Floats]
"""By micro-batch and recomputation, the time of both passes through each part."""


def layer_bounds(feeds: list[Feed], known: LayerTimes) -> Iterator[tuple[float, Layout]]:
    """Each feed's step if only the calls inside its layers took time. `known` is filled as needed."""
    for feed in feeds:
        run = feed.unchunked
        if (key := (run.job.micro_batch, run.job.recompute)) not in known:
            known[key] = layer_times_s(_WithoutData(run), fitted_constants()).sum(axis=0)
        yield _pipeline_s(run, feed.parts @ known[key]), feed.choice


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
