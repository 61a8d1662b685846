"""How a job divides among its ranks; and, if it does not, the nearest ways in which it would."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

from railwright.cluster.job import Job
from railwright.cluster.model import Cluster
from railwright.errors import InputError

MAX_PASSES = 1 << 23
"""Forward and backward, of a micro-batch through a chunk, in one replica's step."""

_CHOICES = ("tp", "pp", "cp", "ep", "virtual_stages", "micro_batch")


@dataclass(frozen=True)
class Split:
    ranks: int
    zones: int
    """Sites or pods that each hold whole replicas."""
    tp: int
    pp: int
    cp: int
    ep: int
    virtual_stages: int
    micro_batch: int
    given_batch: int | None

    @property
    def dp(self) -> int:
        return self.ranks // (self.tp * self.pp * self.cp)

    @property
    def global_batch(self) -> int:
        return self.given_batch or self.dp * self.micro_batch * 4 * self.pp

    @property
    def micro_batches(self) -> int:
        """Of one replica in one step."""
        return self.global_batch // (self.dp * self.micro_batch)

    @property
    def chunks(self) -> int:
        return self.pp * self.virtual_stages


def split_job(cluster: Cluster, job: Job, ranks: int, zones: int) -> Split:
    p = job.parallel
    split = Split(ranks, zones, p.tp, p.pp, p.cp, p.ep, p.virtual_stages, job.micro_batch, job.global_batch)
    if found := list(mistakes(job, split)):
        remedies = [""] * (len(found) - 1) + [_remedy(cluster, job, split)]
        raise InputError(
            *(cluster.problem(f"job.{key}", m, r) for (key, m), r in zip(found, remedies, strict=True))
        )
    if (passes := 2 * split.micro_batches * split.chunks) > MAX_PASSES:
        message = (
            f"a step has {passes:,} passes of a micro-batch through a stage; the limit is {MAX_PASSES:,}"
        )
        raise cluster.error("job.global_batch", message, "It counts sequences, not tokens.")
    return split


def mistakes(job: Job, s: Split) -> Iterator[tuple[str, str]]:
    """Each with its key under `job`."""
    model, replica = job.model, s.tp * s.pp * s.cp
    if model.heads % s.tp:
        yield "parallel.tp", f"{s.tp} does not divide the model's {model.heads} heads"
    if job.seq_len % s.cp:
        yield "parallel.cp", f"{s.cp} does not divide a sequence of {job.seq_len:,}"
    if max(1, model.experts) % s.ep:
        yield (
            "parallel.ep",
            f"{s.ep} does not divide the model's {model.experts} experts"
            if model.experts
            else "the model has no experts",
        )
    if s.chunks > model.layers + 2:
        yield "parallel.pp", f"{s.chunks:,} stages are too many for {model.layers} layers"
    if s.virtual_stages > 1 and s.pp == 1:
        yield "parallel.virtual_stages", "there is no pipeline to interleave"
    if (listed := job.parallel.stage_layers) and (len(listed), sum(listed)) != (s.chunks, model.layers):
        message = (
            f"must share {model.layers} layers among {s.chunks} chunks, not {sum(listed)} among {len(listed)}"
        )
        yield "parallel.stage_layers", message
    where = f"the {s.ranks // s.zones:,} ranks of each {job.sync.between[:-1]}" if s.zones > 1 else ""
    if s.ranks % (replica * s.zones):
        whole = where or f"{s.ranks:,} ranks"
        yield "parallel", f"tp {s.tp} × pp {s.pp} × cp {s.cp} = {replica:,} does not divide {whole}"
        return
    replicas = s.dp // s.zones
    if replicas % (shard_group := job.parallel.shard_group or replicas):
        yield "parallel.shard_group", f"{shard_group:,} does not divide {replicas:,} replicas"
    elif (stage := shard_group * s.cp * s.tp) % s.ep:
        within = "shard_group" if job.parallel.shard_group else "stage"
        yield "parallel.ep", f"{s.ep} does not divide the {stage:,} ranks of one {within}"
    if s.global_batch % (s.dp * s.micro_batch):
        each = f"{s.dp:,} replicas in micro-batches of {s.micro_batch}"
        yield "global_batch", f"{s.global_batch:,} sequences do not divide among {each}"


def divisors(number: int) -> list[int]:
    small = [d for d in range(1, math.isqrt(number) + 1) if number % d == 0]
    return sorted({*small, *(number // d for d in small)})


def nearest_splits(job: Job, split: Split, count: int = 3) -> list[Split]:
    """Valid ones with the same ranks and batch, those that change the least first."""

    def distance(name: str, value: int) -> float:
        given: int = getattr(split, name)
        return abs(math.log(value / given)) + (value != given)

    model, ranks = job.model, split.ranks // split.zones
    wholes = (math.gcd(ranks, model.heads), ranks, math.gcd(ranks, job.seq_len), model.experts or 1)
    options = [*map(divisors, wholes), list(range(1, model.layers + 1)), divisors(split.global_batch or 1)]
    near = [
        {1, *sorted(values, key=lambda value: distance(name, value))[:keep]}
        for name, values, keep in zip(_CHOICES, options, (5, 6, 4, 4, 2, 3), strict=True)
    ]
    ordered = sorted(product(*near), key=lambda values: (sum(map(distance, _CHOICES, values)), values))
    tried = (replace(split, **dict(zip(_CHOICES, values, strict=True))) for values in ordered)
    found: list[tuple[Split, set[tuple[str, int]]]] = []
    for each in (each for each in tried if _is_valid(job, each)):
        changes = {
            (name, getattr(each, name)) for name in _CHOICES if getattr(each, name) != getattr(split, name)
        }
        # One that only adds to an earlier one is no news.
        if len(found) < count and not any(earlier <= changes for _, earlier in found):
            found.append((each, changes))
    return [each for each, _ in found]


def _is_valid(job: Job, split: Split) -> bool:
    return next(mistakes(job, split), None) is None


def _remedy(cluster: Cluster, job: Job, split: Split) -> str:
    def changes(other: Split) -> str:
        return ", ".join(
            f"{n}: {getattr(other, n)}" for n in _CHOICES if getattr(other, n) != getattr(split, n)
        )

    options = [changes(other) for other in nearest_splits(job, split)]
    if step := split.dp * split.micro_batch:
        below = split.global_batch // step * step
        batches = [n for n in (below, below + step) if n and _is_valid(job, replace(split, given_batch=n))]
        options += [f"global_batch: {batch}" for batch in batches]
    if given := job.parallel.shard_group:
        for size in sorted(
            divisors(max(1, split.dp // split.zones)), key=lambda size: abs(math.log(size / given))
        )[:2]:
            regrouped = job.model_copy(
                update={"parallel": job.parallel.model_copy(update={"shard_group": size})}
            )
            options += [f"shard_group: {size}"] if _is_valid(regrouped, split) else []
    gpus = cluster.node.gpus
    if split.zones == 1 and not isinstance(job.placement, tuple):
        fewer = range(split.ranks // gpus - 1, split.ranks // gpus * 3 // 4, -1)
        fits = next((n for n in fewer if _is_valid(job, replace(split, ranks=n * gpus))), None)
        options += [f"job.nodes: {fits}"] if fits else []
    if not options:
        return "No other layout near this one fits either."
    return f"The nearest that fit: {' or '.join(f'{{{option}}}' for option in options)}."
