"""A job laid out on a fabric: everything about it that does not depend on the speed of compute."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from railwright.arrays import Floats, Ints
from railwright.cluster.job import Job
from railwright.cluster.units import plural
from railwright.engines.link_times import LinkTimes
from railwright.fabric.graph import Fabric
from railwright.libraries.groups import Groups
from railwright.workloads.placement import place, ranks_on, zone_of_nodes
from railwright.workloads.shapes import part_parameters
from railwright.workloads.training.constants import HABITS, Habits
from railwright.workloads.training.pipeline import Order, chunk_parts, order_passes
from railwright.workloads.training.split import Split, split_job

_EXAMPLE = "job: {model: llama3-70b, parallel: {tp: 8, pp: 4}}"


@dataclass(frozen=True, eq=False)
class Run:
    fabric: Fabric
    job: Job
    split: Split
    nodes: Ints
    """In the order of the job's ranks."""
    grid: Ints
    """The fabric's rank at each zone, stage, replica, context and tensor position."""
    seed: int
    background: LinkTimes | None = None

    @property
    def habits(self) -> Habits:
        return HABITS[self.job.software]

    @property
    def tokens(self) -> float:
        """Of one micro-batch on one tensor-parallel group."""
        return self.job.micro_batch * self.job.seq_len / self.split.cp

    @property
    def splits_sequence(self) -> bool:
        # Megatron-LM gained sequence parallelism together with selective recomputation.
        usual = self.job.software != "megatron-lm" or self.job.recompute == "selective"
        return usual if self.job.parallel.sequence is None else self.job.parallel.sequence

    @property
    def overlaps_data(self) -> bool:
        return self.habits.overlaps_data if self.job.overlap.data is None else self.job.overlap.data

    @property
    def overlaps_tensor(self) -> bool:
        return self.habits.overlaps_tensor if self.job.overlap.tensor is None else self.job.overlap.tensor

    @property
    def overlaps_pipeline(self) -> bool:
        usual = self.job.software != "megatron-lm" and self.split.virtual_stages > 1
        return usual if self.job.overlap.pipeline is None else self.job.overlap.pipeline

    @property
    def shard_group(self) -> int:
        """Replicas that share one copy of whatever is sharded."""
        return self.job.parallel.shard_group or self.grid.shape[2]

    @property
    def shard_ranks(self) -> Floats:
        """That share a parameter's state; for plain ones, and for those that expert parallelism spreads."""
        s, ranks = self.split, self.shard_group * self.split.cp
        return np.ones(2) if self.job.sharding == "none" else np.array([ranks, ranks * s.tp / s.ep])

    @property
    def gathers_by_layer(self) -> bool:
        """In a pipeline FSDP keeps a stage's weights for the whole step, as torchtitan does."""
        return self.job.sharding == "fsdp" and self.split.pp == 1

    @cached_property
    def parts(self) -> Floats:
        """Chunks by parts."""
        return chunk_parts(self.job, self.split)

    @cached_property
    def part_parameters(self) -> Floats:
        return part_parameters(self.job.model, self.split.tp, self.split.ep, pipelined=self.split.pp > 1)

    @cached_property
    def order(self) -> Order:
        s = self.split
        return order_passes(
            s.pp, s.virtual_stages, s.micro_batches, gpipe=self.job.parallel.schedule == "gpipe"
        )

    def by_stage(self, by_chunk: Floats) -> Floats:
        return np.asarray(by_chunk.reshape(-1, self.split.pp, *by_chunk.shape[1:]).sum(axis=0))

    def groups(self, ranks: Ints, load: float = 1) -> Groups | None:
        """Along the last axis. A rank that is alone has no one to talk to."""
        if (size := ranks.shape[-1]) == 1:
            return None
        rows = np.ascontiguousarray(ranks).reshape(-1, size)
        return Groups(self.fabric, rows, seed=self.seed, load=load, background=self.background)


def lay_out(fabric: Fabric, seed: int = 0, background: LinkTimes | None = None) -> Run:
    cluster = fabric.cluster
    if (job := cluster.job) is None:
        raise cluster.error("job", "is missing", f"Add one, like `{_EXAMPLE}`.")
    count = job.nodes or (len(job.placement) if isinstance(job.placement, tuple) else cluster.nodes)
    if count > cluster.nodes:
        raise cluster.error(
            "job.nodes", f"the cluster has only {cluster.nodes:,}", "Lower it, or raise `nodes`."
        )
    if job.parallel.schedule == "interleaved" and job.parallel.virtual_stages == 1:
        raise cluster.error(
            "job.parallel.schedule", "needs chunks to interleave", "Set virtual_stages to 2 or more."
        )
    if job.expert_load > job.parallel.ep > 1:
        raise cluster.error("job.expert_load", "is more than all tokens", f"Use at most {job.parallel.ep}.")
    zone = zone_of_nodes(fabric, job.sync.between)
    nodes = place(cluster, "job", job.placement, count, zone, seed)
    zones = 1 if job.sync.method == "pipeline" else _equal_zones(fabric, job, zone[nodes])
    split = split_job(cluster, job, count * cluster.node.gpus, zones)

    if job.sync.method == "pipeline" and split.pp % (spanned := len(np.unique(zone[nodes]))):
        message = f"{plural(split.pp, 'stage')} cannot be shared among {spanned} {job.sync.between}"
        raise cluster.error("job.sync.method", message, f"Make job.parallel.pp a multiple of {spanned}.")

    ranks, inner = ranks_on(cluster, nodes), (split.cp, split.tp)
    if job.parallel.order == "tp-cp-pp-dp" and job.sync.method != "pipeline":
        grid = ranks.reshape(zones, -1, split.pp, *inner).swapaxes(1, 2)
    else:
        grid = ranks.reshape(zones, split.pp, -1, *inner)
    if job.sync.method == "flat":
        grid = grid.swapaxes(0, 1).reshape(1, split.pp, -1, *inner)
    return Run(fabric, job, split, nodes, grid, seed, background)


def _equal_zones(fabric: Fabric, job: Job, zone: Ints) -> int:
    """How many the job is in. Each must hold one stretch of its ranks, and all the same number."""
    zones = len(np.unique(zone))
    if len(zone) % zones == 0 and not np.ptp(zone.reshape(zones, -1), axis=1).any():
        return zones
    if job.sync.method == "flat":
        return 1
    message = f"the job's nodes are not shared equally among its {zones} {job.sync.between}"
    raise fabric.cluster.error(
        "job.sync", message, "Change job.nodes or job.placement, or use `method: flat`."
    )
