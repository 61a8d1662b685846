"""Puts compute and communication together into one step, and accounts for every second of it."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from railwright.arrays import Floats
from railwright.workloads.training.compute import ATTENTION, MATRICES, compute_s, launch_s, optimizer_s
from railwright.workloads.training.constants import Constants
from railwright.workloads.training.pipeline import start_times
from railwright.workloads.training.stragglers import slowest_replicas
from railwright.workloads.training.traffic import Exchange, Traffic


class Cost(IntEnum):
    """What a pass spends its time on: the last axis of a ledger."""

    COMPUTE = 0
    LAUNCH = 1
    CORES = 2
    TENSOR = 3
    CONTEXT = 4
    EXPERT = 5
    DATA = 6


_BLOCKING = (Cost.TENSOR, Cost.CONTEXT, Cost.EXPERT)
_LAUNCH_SHARPNESS = 4  # kernels differ in length, so the CPU starts to hold up the GPU before it equals it


@dataclass(frozen=True)
class Timeline:
    """Of one replica. Passes are as in `Order`; gathers and reductions are a start and an end by chunk."""

    start_s: Floats
    duration_s: Floats
    gathers_s: Floats
    reductions_s: Floats
    end_s: float
    """When the optimiser can begin."""


@dataclass(frozen=True)
class Step:
    spent_s: dict[str, float]
    """It adds up to the step."""
    bubble: float
    timeline: Timeline
    ledger: Floats
    """Of one micro-batch, by pass, chunk and cost."""

    @property
    def time_s(self) -> float:
        return sum(self.spent_s.values())


def time_step(traffic: Traffic, constants: Constants) -> Step:
    return _Step(traffic, constants).account()


def layer_times_s(traffic: Traffic, constants: Constants) -> Floats:
    """Of one micro-batch, by pass and part. It costs far less than a step, having no pipeline to time."""
    return np.asarray(_Layers(traffic, constants).by_part().sum(axis=2))


def _total_s(exchanges: list[Exchange], shape: tuple[int, ...]) -> Floats:
    return sum((exchange.time_s for exchange in exchanges), np.zeros(shape))


class _Layers:
    def __init__(self, traffic: Traffic, constants: Constants) -> None:
        self.traffic, self.run = traffic, traffic.run
        run, accelerator, overlap = self.run, self.run.fabric.cluster.node.accelerator, self.run.job.overlap
        self.gpu, self.stack = constants.gpu(accelerator), constants.stacks[run.job.software]
        if (overlap.cores or 0) >= accelerator.cores:
            remedy = f"Use fewer than its {accelerator.cores}."
            raise run.fabric.cluster.error(
                "job.overlap.cores", f"would take all of {accelerator.title}", remedy
            )
        taken = self.gpu.transfer_share if overlap.cores is None else overlap.cores / accelerator.cores
        self.core_tax = 0 if overlap.transfer == "zero-copy" else taken / (1 - taken)
        self.by_cost = {cost: [e for e in traffic.in_layers if e.kind == cost.name.lower()] for cost in Cost}

    def by_part(self) -> Floats:
        """The ledger of one micro-batch, by pass and part."""
        run, work_s = self.run, compute_s(self.run, self.gpu, self.stack)
        ledger = np.zeros((*work_s.shape[:2], len(Cost)))
        ledger[..., Cost.COMPUTE] = busy_s = work_s.sum(axis=2)
        cover_s = {
            Cost.TENSOR: work_s[..., MATRICES],
            # Round a ring, each block of keys arrives while the one before is attended to.
            Cost.CONTEXT: work_s[..., ATTENTION] * (1 - 1 / run.split.cp),
            Cost.EXPERT: busy_s * run.job.overlap.expert,
        }
        for cost in _BLOCKING:
            exchanges = self.by_cost[cost]
            total_s = _total_s(exchanges, busy_s.shape)
            share = self.stack.tensor_overlap * run.overlaps_tensor if cost == Cost.TENSOR else 1
            always_s = _total_s([e for e in exchanges if e.always_overlaps], busy_s.shape)
            hidden_s = np.minimum(always_s + share * (total_s - always_s), cover_s[cost])
            ledger[..., cost] = total_s - hidden_s
            ledger[..., Cost.CORES] += hidden_s * self.core_tax

        device_s, p = ledger.sum(axis=2), _LAUNCH_SHARPNESS
        ledger[..., Cost.LAUNCH] = (device_s**p + launch_s(run, self.stack) ** p) ** (1 / p) - device_s
        if exchanges := self.by_cost[Cost.DATA]:
            total_s, hidden_s = _total_s(exchanges, busy_s.shape), np.zeros(busy_s.shape)
            if run.overlaps_data:
                room_s, extra = self._beside(ledger, exchanges)
                hidden_s, ledger = np.minimum(total_s * self.stack.data_overlap, room_s), ledger + extra
            ledger[..., Cost.DATA] = total_s - hidden_s
        return ledger

    def _beside(self, ledger: Floats, exchanges: list[Exchange]) -> tuple[Floats, Floats]:
        """Weights or gradients move during these passes. Returns how long they can, and what the passes lose.

        A transfer takes cores from compute, and shares links with the calls that the pass waits for.
        """
        waits_its_turn = self.run.job.overlap.all_to_all == "staggered"
        room_s = ledger[..., : Cost.DATA].sum(axis=-1) - waits_its_turn * ledger[..., Cost.EXPERT]
        active = np.minimum(1, _total_s(exchanges, room_s.shape) / np.maximum(room_s, 1e-12))
        extra = np.zeros_like(ledger)
        extra[..., Cost.CORES] = active * ledger[..., Cost.COMPUTE] * self.core_tax
        for cost in _BLOCKING:
            if not (waits_its_turn and cost == Cost.EXPERT):
                slowdown = self.traffic.slowdown(exchanges, self.by_cost[cost])
                extra[..., cost] = active * ledger[..., cost] * (slowdown - 1)
        return room_s, extra


class _Step(_Layers):
    def __init__(self, traffic: Traffic, constants: Constants) -> None:
        super().__init__(traffic, constants)
        run = self.run
        chunks, order = (run.split.chunks,), run.order
        self.ledger = run.parts @ self.by_part()
        self.gather_s, self.reduce_s = _total_s(traffic.gathers, chunks), _total_s(traffic.reductions, chunks)
        self.extra = np.zeros_like(self.ledger)
        """What each chunk's first forward and last backward pass lose to the transfers beside them."""
        self.room_s = np.zeros((2, *chunks))
        if run.overlaps_data:
            for side, exchanges in enumerate((traffic.gathers, traffic.reductions)):
                self.room_s[side], self.extra[side] = self._beside(self.ledger[side], exchanges)
        self.sends_s = self._sends_s()[order.backward, order.chunk]

    def account(self) -> Step:
        run, order = self.run, self.run.order
        by_stage = run.by_stage((run.split.micro_batches * self.ledger + self.extra).sum(axis=0))
        busiest = by_stage[by_stage.sum(axis=1).argmax()]
        spent_s = {cost.name.lower(): float(busiest[cost]) for cost in Cost}

        # Each cause is added in turn, and is charged with what it adds.
        even = np.ones(run.split.pp)
        duration_s = self._durations_s(even)
        alone_s = float((start_times(order, duration_s) + duration_s).max())
        sending_s = float(np.add(*self._passes(duration_s, None)).max())
        timeline = self._timeline(even)
        slowest = max([timeline, *map(self._timeline, slowest_replicas(run))], key=lambda each: each.end_s)
        across_s = _total_s([e for e in self.traffic.reductions if e.kind == "sync"], self.reduce_s.shape)
        within_s = self._timeline(even, self.reduce_s - across_s).end_s if across_s.any() else timeline.end_s
        spent_s["data"] += within_s - sending_s
        spent_s |= {
            "pipeline": sending_s - alone_s,
            "sync": timeline.end_s - within_s,
            "bubble": alone_s - float(busiest.sum()),
            "stragglers": slowest.end_s - timeline.end_s,
            "optimizer": optimizer_s(run, self.gpu, self.stack),
        }
        # Sums in another order leave crumbs.
        spent_s = {name: time_s if time_s > 1e-10 * alone_s else 0.0 for name, time_s in spent_s.items()}
        return Step(spent_s, spent_s["bubble"] / alone_s, slowest, self.ledger)

    def _sends_s(self) -> Floats:
        """By pass and chunk, the time for its result to reach the next stage."""
        s = self.run.split
        sends_s = np.zeros((2, s.chunks))
        forward_s = np.tile(_total_s(self.traffic.between_stages, (s.pp,)), s.virtual_stages)
        sends_s[0, :-1] = sends_s[1, 1:] = forward_s[:-1]
        return sends_s

    def _durations_s(self, slowdown: Floats) -> Floats:
        """`slowdown` is per stage."""
        order = self.run.order
        late_s = self.ledger[..., Cost.COMPUTE] * (np.tile(slowdown, self.run.split.virtual_stages) - 1)
        duration_s = (self.ledger.sum(axis=2) + late_s)[order.backward, order.chunk]
        for side, chosen in enumerate((order.is_first, order.is_last)):
            duration_s[chosen] += self.extra[side].sum(axis=1)[order.chunk[chosen]]
        return np.asarray(duration_s)

    def _passes(self, duration_s: Floats, earliest_s: Floats | None) -> tuple[Floats, Floats]:
        if self.run.overlaps_pipeline:
            return start_times(self.run.order, duration_s, self.sends_s, earliest_s), duration_s
        duration_s = duration_s + self.sends_s
        return start_times(self.run.order, duration_s, None, earliest_s), duration_s

    def _timeline(self, slowdown: Floats, reduce_s: Floats | None = None) -> Timeline:
        run, order, s = self.run, self.run.order, self.run.split
        reduce_s = self.reduce_s if reduce_s is None else reduce_s
        buckets = self.traffic.bucket_counts
        # Of a chunk's buckets, all but one can move while it computes.
        gather_lead_s, reduce_lead_s = (
            np.minimum(total_s * self.stack.data_overlap, room_s) * (1 - 1 / buckets)
            for total_s, room_s in zip((self.gather_s, reduce_s), self.room_s, strict=True)
        )
        gathered_s = self.gather_s.reshape(-1, s.pp).cumsum(axis=0)
        needed_s = (
            gathered_s.reshape(-1) - gather_lead_s
            if run.overlaps_data
            else np.tile(gathered_s[-1], s.virtual_stages)
        )
        start_s, duration_s = self._passes(
            self._durations_s(slowdown), needed_s[order.chunk] * order.is_first
        )

        end_s, ready_s = start_s + duration_s, np.zeros(s.chunks)
        ready_s[order.chunk[order.is_last]] = end_s[order.is_last]
        ready_s = ready_s - reduce_lead_s if run.overlaps_data else np.tile(end_s[:, -1], s.virtual_stages)
        reductions_s, free_s = np.zeros((s.chunks, 2)), np.zeros(s.pp)
        for chunk in np.arange(s.chunks).reshape(-1, s.pp)[::-1]:
            reductions_s[chunk, 0] = np.maximum(free_s, ready_s[chunk])
            reductions_s[chunk, 1] = free_s = reductions_s[chunk, 0] + reduce_s[chunk]
        gathers_s = np.stack([gathered_s.reshape(-1) - self.gather_s, gathered_s.reshape(-1)], axis=1)
        return Timeline(start_s, duration_s, gathers_s, reductions_s, float(max(end_s.max(), free_s.max())))
