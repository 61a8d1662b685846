"""The groups that join sub-clusters, and how a failure in one of them reaches every rank.

A lane is a railwright group with one rank from each sub-cluster. Every sub-cluster moves as many bytes as
any other, so the smallest sets the pace, and there is a lane for each of its ranks.
"""

import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from datetime import timedelta
from typing import Any

import torch

from railwright.errors import CommunicationError, quoted
from railwright.runtime.communicator import Communicator
from railwright.runtime.pytorch.joining import Membership, join
from railwright.runtime.pytorch.native import native_group
from railwright.runtime.record import PathCounters
from railwright.runtime.signatures import MAX_TAG

_LOOK_INTERVAL = timedelta(seconds=0.1)
_INQUIRY_S = 2.0


class Bridge:
    def __init__(self, members: Membership, clusters: list[list[int]], cluster_name: str) -> None:
        self.members, self.clusters, self._cluster_name = members, clusters, cluster_name
        self.home = self.cluster_of(members.rank)
        self.mates = clusters[self.home]
        lanes = min(map(len, clusters))
        self.porters = [lane * len(self.mates) // lanes for lane in range(lanes)]
        """For each lane, the place of its rank among the mates. They are spread over the hosts."""
        self.error: CommunicationError | None = None
        with ExitStack() as unfinished:
            self._group = join(members)
            self.everyone = unfinished.enter_context(Communicator(self._group))
            self.lane, self.lane_number = None, -1
            if (place := self.mates.index(members.rank)) in self.porters:
                self.lane_number = number = self.porters.index(place)
                ranks = [cluster[number * len(cluster) // lanes] for cluster in clusters]
                self.lane = unfinished.enter_context(Communicator(join(members.part(f"lane{number}", ranks))))
            self.native = native_group(members.part(f"native{self.home}", self.mates))
            self.everyone.barrier()  # it makes the connections by which news of a failure will spread
            unfinished.pop_all()

    def cluster_of(self, rank: int) -> int:
        return next(number for number, cluster in enumerate(self.clusters) if rank in cluster)

    def check(self) -> None:
        if self.error is None and (self._group.is_closed or self._group.engine.failure()):
            self.fail(self._group.error())
        if self.error:
            raise self.error

    def wait_inside(self, works: Sequence[Any], *, is_cpu: bool) -> None:
        """For native calls. Gloo alone can be waited for in slices, to hear of a failure elsewhere."""
        for work in works:
            while is_cpu and not work.is_completed():
                with suppress(RuntimeError):
                    work.wait(_LOOK_INTERVAL)
                if not work.is_completed():
                    self.check()
            try:
                work.wait()
            except RuntimeError as error:
                ranks = tuple(self.members.job_ranks[rank] for rank in self.mates)
                where = f"sub-cluster {quoted(self._cluster_name)}, of ranks {quoted(list(ranks))}"
                message = f"The native backend failed in {where}: {error}"
                raise CommunicationError(message, "native", ranks) from error

    def fail(self, error: CommunicationError) -> CommunicationError:
        """End the group on every rank, and give the error that best says why."""
        if self.error is None:
            self.error = self._dead_rank(error) or error
            self.abort()
        return self.error

    def _dead_rank(self, error: CommunicationError) -> CommunicationError | None:
        """Wait a moment for a message from each suspect. If one is gone, all ranks then hear its name."""
        suspects = set(error.ranks) if error.cause in ("native", "dead") else set()
        for rank, job_rank in enumerate(self.members.job_ranks):
            if job_rank in suspects and rank != self.members.rank:
                self.everyone.start.receive(torch.empty(0), rank, tag=MAX_TAG)
        # Without a suspect it waits too: a lane's abort can outrun the news of what caused it.
        deadline = time.monotonic() + _INQUIRY_S
        while not (self._group.is_closed or self._group.engine.failure()) and time.monotonic() < deadline:
            time.sleep(0.005)
        found = self._group.error() if self._group.engine.failure() else None
        return found if found and found.cause == "dead" else None

    def paths(self) -> list[PathCounters]:
        return self.everyone.paths() + (self.lane.paths() if self.lane else [])

    def abort(self) -> None:
        for communicator in filter(None, [self.everyone, self.lane]):
            communicator.abort()

    def close(self) -> None:
        for communicator in filter(None, [self.lane, self.everyone]):
            communicator.close()

    def close_native(self) -> None:
        """Once no thread uses it. Gloo frees the mates that wait for this rank only when it is deleted."""
        native, self.native = self.native, None
        if self.error:
            native.abort()
        else:
            native.shutdown()
