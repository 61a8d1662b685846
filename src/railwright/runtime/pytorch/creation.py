"""Makes the process group that PyTorch asks for."""

import os
from typing import Any

import torch.distributed as dist

from railwright.errors import bad_input
from railwright.runtime.communicator import Communicator
from railwright.runtime.pytorch import FLAT, HIERARCHICAL
from railwright.runtime.pytorch.backend import Backend
from railwright.runtime.pytorch.bridge import Bridge
from railwright.runtime.pytorch.hierarchy import Hierarchy
from railwright.runtime.pytorch.joining import Membership, exchange, join
from railwright.runtime.pytorch.native import native_group
from railwright.runtime.pytorch.queueing import Queued
from railwright.runtime.settings import read_settings

SUBCLUSTER = "RAILWRIGHT_SUBCLUSTER"


def flat_group(request: Any, options: object) -> Any:
    members = _membership(request, options)
    group = join(members)
    return Backend(FLAT, members, Communicator(group), group.under_way)


def hierarchical_group(request: Any, options: object) -> Any:
    members = _membership(request, options)
    if not (own := os.environ.get(SUBCLUSTER, "").strip()):
        raise bad_input(
            f"rank {members.job_ranks[members.rank]} has no sub-cluster",
            SUBCLUSTER,
            "Set it to one name on all the ranks that their native backend can join.",
        )
    names = exchange(members.part("names", range(members.size)), own)
    clusters = [[rank for rank, its in enumerate(names) if its == name] for name in dict.fromkeys(names)]
    if len(clusters) == 1:
        return native_group(members)
    calls = Queued(Hierarchy(Bridge(members, clusters, own)))
    return Backend(HIERARCHICAL, members, calls, calls.start.under_way)


def _membership(request: Any, options: object) -> Membership:
    if not hasattr(dist.AllreduceOptions(), "asyncOp"):
        raise bad_input("this PyTorch is too old for the railwright backends", remedy="Install 2.8 or later.")
    if options is not None:
        raise bad_input("railwright takes no pg_options", remedy="Set RAILWRIGHT_* variables.")
    job_ranks = tuple(request.global_ranks_in_group or range(request.group_size))
    settings = read_settings({"timeout_s": min(request.timeout.total_seconds(), 1_000_000)})
    return Membership(request.store, request.group_id, request.group_rank, job_ranks, settings)
