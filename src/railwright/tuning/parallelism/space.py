"""Which layouts the search considers."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, get_args

from railwright.cluster.job import Job, Recompute, Sharding
from railwright.cluster.model import Cluster
from railwright.cluster.units import parse_count
from railwright.errors import bad_input, choose, quoted
from railwright.fabric.graph import Fabric
from railwright.workloads.training.run import Run, lay_out
from railwright.workloads.training.split import MAX_PASSES, Split, divisors, mistakes

Layout = dict[str, Any]
"""Values by the names in KEYS."""
Space = dict[str, list[Any]]

GRID = ("tp", "pp", "cp", "ep")
"""What decides which ranks talk to each other in a layer."""
KEYS = {name: f"job.parallel.{name}" for name in (*GRID, "virtual_stages")}
KEYS |= {name: f"job.{name}" for name in ("micro_batch", "recompute", "sharding")}
KEYS |= {"shard_group": "job.parallel.shard_group"}

_WORDS = {"recompute": get_args(Recompute), "sharding": get_args(Sharding)}
_LENIENT = {"virtual_stages": 1, "micro_batch": 1, "shard_group": None}
_PROFILED = ("tp", "cp", "ep", "micro_batch")
_MOST_VIRTUAL_STAGES, _LARGEST_MICRO_BATCH, _FEWEST_TOKENS = 16, 32, 1024


@dataclass(frozen=True)
class Search:
    """What all trials share."""

    cluster: Cluster
    space: Space
    seed: int


def layout_of(job: Job) -> Layout:
    return {name: getattr(job.parallel if "parallel" in key else job, name) for name, key in KEYS.items()}


def keys_of(job: Job, layout: Layout) -> dict[str, Any]:
    """What to set in the job's file."""
    keys = {KEYS[name]: layout[name] for name in KEYS}
    if job.parallel.shard_group is None and layout["shard_group"] is None:
        del keys[KEYS["shard_group"]]
    return keys | {f"job.parallel.{name}": value for name, value in _consequences(job, layout).items()}


def job_with(job: Job, changes: Layout) -> Job:
    """Like `with_keys` of `keys_of`, without reading the file again."""
    layout = layout_of(job) | changes
    inner = {name: value for name, value in changes.items() if "parallel" in KEYS[name]}
    outer = {name: value for name, value in changes.items() if name not in inner}
    parallel = job.parallel.model_copy(update=inner | _consequences(job, layout))
    return job.model_copy(update=outer | {"parallel": parallel})


def _consequences(job: Job, layout: Layout) -> dict[str, Any]:
    """Keys of `parallel` that would contradict the layout."""
    p, changes = job.parallel, dict[str, Any]()
    if p.stage_layers and (p.pp, p.virtual_stages) != (layout["pp"], layout["virtual_stages"]):
        changes["stage_layers"] = None
    if p.schedule == "interleaved" and layout["virtual_stages"] == 1:
        changes["schedule"] = "1f1b"
    return changes


def read_listed(only: Mapping[str, Any]) -> Space:
    listed = {}
    for given, values in only.items():
        name = choose(given, KEYS, "part of a layout", "only")
        option = "--" + name.replace("_", "-")
        words = values.split(",") if isinstance(values, str) else values
        words = words if isinstance(words, Sequence) else [words]
        if not words:
            raise bad_input("lists no value", option, "Give one or more.")
        listed[name] = list(dict.fromkeys(_value(name, str(word).strip(), option) for word in words))
    return listed


def _value(name: str, word: str, option: str) -> int | str | None:
    if name in _WORDS:
        return choose(word, _WORDS[name], name, option)
    if name == "shard_group" and word.lower() in ("all", "none"):
        return None
    try:
        if (number := parse_count(word)) >= 1:
            return number
    except ValueError:
        pass
    raise bad_input(f"{quoted(word)} is not a whole number above 0", option, "Write it like 4 or 2,4,8.")


def space_of(cluster: Cluster, job: Job, listed: Space) -> Space:
    """The file's own value comes first, so that it wins a tie."""
    assert job.global_batch
    model, node, own = job.model, cluster.node, layout_of(job)
    ranks = _ranks(cluster, job)
    usual: dict[str, Sequence[Any]] = {
        "tp": [n for n in divisors(math.gcd(ranks, model.heads)) if n <= max(node.gpus, node.domain_gpus)],
        "pp": [n for n in divisors(ranks) if n <= model.layers],
        "cp": [
            n for n in divisors(math.gcd(ranks, job.seq_len)) if n == 1 or job.seq_len >= n * _FEWEST_TOKENS
        ],
        "ep": divisors(math.gcd(ranks, model.experts or 1)),
        "virtual_stages": range(1, _MOST_VIRTUAL_STAGES + 1),
        "micro_batch": [n for n in divisors(job.global_batch) if n <= _LARGEST_MICRO_BATCH],
        "shard_group": [None],
        **_WORDS,
    }
    for name in _PROFILED if job.profile else ():
        usual[name] = []
        if listed.get(name, [own[name]]) != [own[name]]:
            message = f"holds only for {name} {own[name]}, at which it was measured"
            raise cluster.error("job.profile", message, f"Remove it, or list no other {name}.")
    return {name: listed.get(name) or list(dict.fromkeys([own[name], *usual[name]])) for name in KEYS}


def grids(cluster: Cluster, space: Space) -> Iterator[tuple[Layout, str]]:
    """Each with why it cannot divide the job, if that is plain. `lay_out` is slow to refuse one."""
    assert cluster.job
    ranks = _ranks(cluster, cluster.job)
    for tp, pp, cp, ep in product(*(space[name] for name in GRID)):
        grid = {"tp": tp, "pp": pp, "cp": cp, "ep": ep}
        job = job_with(cluster.job, grid | _LENIENT)
        found = mistakes(job, Split(ranks, 1, tp, pp, cp, ep, 1, 1, job.global_batch))
        yield grid, next((message for _, message in found), "")


def _ranks(cluster: Cluster, job: Job) -> int:
    nodes = job.nodes or (len(job.placement) if isinstance(job.placement, tuple) else cluster.nodes)
    return min(nodes, cluster.nodes) * cluster.node.gpus


def lay_grid(fabric: Fabric, grid: Layout, seed: int) -> Run:
    """With the choices that rule nothing out. Raises InputError if no layout has this grid."""
    assert fabric.cluster.job
    job = job_with(fabric.cluster.job, grid | _LENIENT)
    run = lay_out(replace(fabric, cluster=fabric.cluster.model_copy(update={"job": job})), seed)
    return replace(run, fabric=fabric)


def varied(run: Run, changes: Layout) -> Run | None:
    """On the same grid; or None if it does not divide."""
    assert run.fabric.cluster.job
    job = job_with(run.fabric.cluster.job, layout_of(run.job) | changes)
    split = replace(run.split, virtual_stages=job.parallel.virtual_stages, micro_batch=job.micro_batch)
    if any(mistakes(job, split)) or 2 * split.micro_batches * split.chunks > MAX_PASSES:
        return None
    return replace(run, job=job, split=split)


def shardings(run: Run, space: Space) -> Iterator[Layout]:
    """Those that divide, each once."""
    seen = set()
    for sharding, group in product(space["sharding"], space["shard_group"]):
        choice = {"sharding": sharding, "shard_group": None if sharding == "none" else group}
        if (each := varied(run, choice)) and (key := (_thrift(each), each.shard_group)) not in seen:
            seen.add(key)
            yield choice


def leanest(run: Run, space: Space) -> list[Layout]:
    """If none of these shardings fits in memory, no other does."""
    by_group = {}
    for choice in shardings(run, space):
        if each := varied(run, choice):
            by_group[_thrift(each), 0 if choice["sharding"] == "none" else each.shard_group] = choice
    return [
        choice
        for (thrift, group), choice in by_group.items()
        if not any(
            other != (thrift, group) and other[0] >= thrift and other[1] >= group for other in by_group
        )
    ]


def _thrift(run: Run) -> int:
    """How many of optimiser state, gradients and weights are sharded. In a pipeline, FSDP is like zero1."""
    return 3 if run.gathers_by_layer else {"none": 0, "zero1": 1, "zero2": 2, "fsdp": 1}[run.job.sharding]
