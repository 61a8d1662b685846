"""The order in which each pipeline stage takes its micro-batches, and when each pass then runs.

Chunk c of the model lives on stage c mod pp. Arrays of passes have a row per stage, in its order of work.
"""

from dataclasses import dataclass

import numpy as np

from railwright import _native
from railwright.arrays import Flags, Floats, Ints, count_to, floats, ints
from railwright.cluster.job import Job
from railwright.workloads.shapes import Part
from railwright.workloads.training.split import Split


@dataclass(frozen=True)
class Order:
    backward: Ints
    """0 or 1, so that it can index."""
    chunk: Ints
    micro_batch: Ints
    after: Ints
    """The pass whose result this one needs, by its place in the flattened array; or -1."""
    is_first: Flags
    """The first forward pass through its chunk."""
    is_last: Flags
    """The last backward pass."""


def chunk_parts(job: Job, split: Split) -> Floats:
    """How many of each part every chunk holds."""
    model, chunks = job.model, split.chunks
    if job.parallel.stage_layers:
        layers = np.array(job.parallel.stage_layers)
    else:
        # The ends have the embedding and the output layer, so they are the last to get a spare layer.
        layers = np.full(chunks, model.layers // chunks)
        layers[[*range(1, chunks - 1), 0][: model.layers % chunks]] += 1
    dense = np.diff(np.minimum(np.cumsum([0, *layers]), model.layers - model.expert_layers))
    parts = np.zeros((chunks, len(Part)))
    parts[:, Part.DENSE_LAYER], parts[:, Part.EXPERT_LAYER] = dense, layers - dense
    parts[0, Part.EMBEDDING] = parts[-1, Part.HEAD] = 1
    return parts


def order_passes(stages: int, virtual: int, micro_batches: int, *, gpipe: bool = False) -> Order:
    # A round takes its micro-batches through one of a stage's chunks after another. With fewer than one per
    # stage in it the pipeline would starve.
    rounds = np.array_split(count_to(micro_batches), max(1, micro_batches // stages) if virtual > 1 else 1)
    turn = np.concatenate([np.repeat(count_to(virtual), len(each)) for each in rounds])
    micro_batch = np.concatenate([np.tile(each, virtual) for each in rounds])
    half, stage = len(turn), count_to(stages)[:, None]
    ahead = stages - 1 - stage
    if virtual > 1:
        ahead = 2 * ahead + (virtual - 1) * len(rounds[0])
    warm_up = np.minimum(half if gpipe else ahead, half + 0 * stage)

    # After its warm-up a stage takes one forward and one backward pass in turn.
    steady = count_to(2 * half) - warm_up
    backward = (steady >= 0) & ((steady % 2 == 1) | (steady >= 2 * (half - warm_up)))
    number = np.where(backward, backward.cumsum(axis=1), (~backward).cumsum(axis=1)) - 1
    chunk = np.where(backward, virtual - 1 - turn[number], turn[number]) * stages + stage
    micro_batch, chunks = micro_batch[number], stages * virtual

    hop = np.where(backward, 2 * chunks - 1 - chunk, chunk)
    place = np.full((2 * chunks + 1, micro_batches), -1, np.int32)
    place[hop + 1, micro_batch] = count_to(hop.size).reshape(hop.shape)
    return Order(
        backward=backward.astype(np.int32),
        chunk=chunk.astype(np.int32),
        micro_batch=micro_batch,
        after=place[hop, micro_batch],
        is_first=~backward & (micro_batch == 0),
        is_last=backward & (micro_batch == micro_batches - 1),
    )


def start_times(
    order: Order, duration_s: Floats, delay_s: Floats | None = None, earliest_s: Floats | None = None
) -> Floats:
    """`delay_s` is the time from the end of a pass until its result is at the next stage."""
    none = np.zeros(duration_s.size)
    waits_s = none if delay_s is None else floats(delay_s)[ints(order.after)]
    earliest_s = none if earliest_s is None else floats(earliest_s)
    starts_s = _native.start_times(
        floats(duration_s), ints(order.after), waits_s, earliest_s, duration_s.shape[1]
    )
    return starts_s.reshape(duration_s.shape)
