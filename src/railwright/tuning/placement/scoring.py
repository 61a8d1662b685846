"""A job's flows in the flow engine, while the other jobs keep sending."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from railwright.arrays import Floats, Ints, count_to, ints
from railwright.cluster.loading import with_keys
from railwright.cluster.model import Cluster
from railwright.collectives.schedule import Reducers
from railwright.deploy.grouping import tiers_of_nodes
from railwright.engines.bottleneck import explain_link
from railwright.engines.flow_files import read_flows
from railwright.engines.flows import Flows, flow_loads, make_flows, run_flows, waiting_in_a_cycle
from railwright.engines.wire import describe_wire, payload_efficiency
from railwright.fabric.build import build_fabric
from railwright.fabric.graph import Fabric
from railwright.fabric.routing import describe_balancing, policy
from railwright.tuning.placement.choice import ring_hops
from railwright.workloads.placement import ranks_on

RING_BYTES = 1 << 30
_built: dict[str, Fabric] = {}


@dataclass(frozen=True)
class Contest:
    """What a worker needs."""

    cluster: Cluster
    placements: list[list[int]]
    other_hops: list[list[int]]
    """The sending nodes, and the receiving ones."""
    flow_file: str | None
    flow_text_digest: str
    """So that trials of an earlier file under the same name are not taken up."""


def keep(fabric: Fabric) -> None:
    """For the trials of this process, and of its forks."""
    _built.clear()
    _built[fabric.cluster.model_dump_json(warnings=False)] = fabric


def measure(contest: Contest, point: dict[str, Any]) -> dict[str, Any]:
    """One placement with one seed. With `in_full`, it has the keys of `simulate flows` too."""
    cluster, nodes, seed = contest.cluster, ints(contest.placements[point["placement"]]), point["seed"]
    # A cable list may change under the same name, so only generated fabrics are used again.
    if (fabric := _built.get(cluster.model_dump_json(warnings=False))) is None or cluster.fabric.cables:
        keep(fabric := build_fabric(cluster))
    flows = on_nodes(cluster, job_pattern(cluster, len(nodes), contest.flow_file), nodes)
    others = endless_flows(cluster, *map(ints, contest.other_hops))
    times_us = finish_us(fabric, flows, others, seed)
    details = _details(fabric, flows, others, times_us, seed) if point["in_full"] else {}
    return details | {"time_us": float(times_us.max(initial=0))}


def _details(fabric: Fabric, flows: Flows, others: Flows, times_us: Floats, seed: int) -> dict[str, Any]:
    cluster, columns = fabric.cluster, (flows.src, flows.dst, flows.size_bytes.astype(np.int64), times_us)
    # Endless flows would hide the job's own bottleneck, so here each counts as one like the job's.
    alike = replace(others, size_bytes=np.full(len(others), flows.size_bytes.max(initial=0)))
    loads = flow_loads(fabric, together(flows, alike), policy(fabric, seed))
    return {
        "flows": [
            dict(zip(("src", "dst", "size_bytes", "finish_us"), row, strict=True))
            for row in zip(*(column.tolist() for column in columns), strict=True)
        ],
        "bottleneck": explain_link(fabric, loads, payload_efficiency(cluster, ideal=False)).explanation,
        "assumptions": [
            describe_wire(cluster, ideal=False, with_latency=True),
            describe_balancing(fabric, seed),
        ],
    }


def job_pattern(cluster: Cluster, count: int, flow_file: str | None) -> Flows:
    """Between the ranks of the job."""
    if flow_file is not None:
        return read_flows(flow_file, count * cluster.node.gpus)
    return _between(cluster, *ring_hops([count_to(count)]), RING_BYTES)


def on_nodes(cluster: Cluster, pattern: Flows, nodes: Ints) -> Flows:
    ranks = ranks_on(cluster, nodes)
    return replace(pattern, src=ranks[pattern.src], dst=ranks[pattern.dst])


def contending_hops(fabric: Fabric, jobs: Sequence[Ints]) -> tuple[Ints, Ints]:
    """In a Clos, a hop that stays under its leaves shares no link with another job."""
    src, dst = ring_hops(jobs)
    leaf = tiers_of_nodes(fabric)[0] if fabric.shape else count_to(fabric.cluster.nodes)
    return src[leaf[src] != leaf[dst]], dst[leaf[src] != leaf[dst]]


def endless_flows(cluster: Cluster, src: Ints, dst: Ints) -> Flows:
    """They never finish, so the engine stops when the job's own flows have."""
    flows = _between(cluster, src, dst, 0)
    return replace(flows, size_bytes=np.full(len(flows), np.inf))


def together(flows: Flows, others: Flows) -> Flows:
    columns = ("src", "dst", "size_bytes", "start_s", "weight", "label", "path")
    joined = {name: np.concatenate([getattr(flows, name), getattr(others, name)]) for name in columns}
    return Flows(**joined, before=flows.before, after=flows.after)  # type: ignore[arg-type]


def finish_us(fabric: Fabric, flows: Flows, others: Flows, seed: int) -> Floats:
    efficiency = payload_efficiency(fabric.cluster, ideal=False)
    everything = together(flows, others)
    arrival_s, latency_s = run_flows(fabric, everything, policy(fabric, seed), efficiency, True, Reducers())
    found_us = (arrival_s + latency_s)[: len(flows)] * 1e6
    if np.isnan(found_us).any():
        raise waiting_in_a_cycle(np.isnan(found_us))
    return found_us


def with_pinning(fabric: Fabric) -> Fabric:
    keys = {"fabric.load_balancing": "pinned", "fabric.queue_pairs": None}
    return replace(fabric, cluster=with_keys(fabric.cluster, keys))


def _between(cluster: Cluster, src: Ints, dst: Ints, size_bytes: float) -> Flows:
    """A flow for each NIC that has a rank of its own, as the channels of a ring use them."""
    gpus = cluster.node.gpus
    lanes = max(1, min(gpus, cluster.node.nics))
    local = count_to(lanes) * gpus // lanes
    return make_flows(src[:, None] * gpus + local, dst[:, None] * gpus + local, size_bytes)
