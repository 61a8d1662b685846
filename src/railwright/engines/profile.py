"""What a schedule asks of a fabric, for any message size.

Fluid sharing is linear in size, so a schedule is routed once, for a buffer of one byte. The result is a list
of stages that run one after another. A stage is traffic that moves in step: one step, a phase whose steps all
run at once, or a whole pipeline. It lasts until its most loaded link has drained.
"""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import groupby

import numpy as np

from railwright import _native, progress
from railwright.arrays import Floats, Ints, count_to, floats, ints
from railwright.collectives.relays import relay_order
from railwright.collectives.schedule import Phase, Schedule, Traffic
from railwright.collectives.verifier import check_actors
from railwright.engines.link_times import NO_LABELS, LinkTimes, empty_times, per_link
from railwright.errors import ScheduleError, bad_input
from railwright.fabric.graph import Fabric, LinkKind
from railwright.fabric.routing import explaining_cuts, policy

MAX_TRANSFERS = 1 << 23
"""A phase with more is sampled."""
_FEWEST_SAMPLES = 24
# Typical software costs, used only to choose the longest chain through a relay.
_INSIDE_HOP_S, _NETWORK_HOP_S = 1e-6, 7e-6


@dataclass(frozen=True)
class Loads:
    """Per kind of link, on the last axis. Times are at line rate."""

    busiest_s: Floats
    balanced_s: Floats
    """If each pool of links shared its load perfectly."""
    total_bytes: Floats
    link: Ints
    """The busiest directed link."""


def drain(loads: _native.Loads) -> Loads:
    busiest, balanced, total, link = zip(*loads.drain(len(LinkKind)), strict=True)
    return Loads(floats(busiest), floats(balanced), floats(total), ints(link))


@dataclass
class Delays:
    """Along the longest chain of dependent transfers of a stage."""

    inside_hops: float = 0
    network_hops: float = 0
    wire_s: float = 0
    lockstep_s: float = 0
    """Link latency if every step waits for its slowest transfer."""
    fill_s: float = 0
    """Per byte: each transfer of the chain alone at line rate, less the slowest of them."""
    inside_messages: float = 0
    network_messages: float = 0
    """Per rank, beyond the one that each hop stands for."""
    largest_share: float = 0
    """Of the buffer, in one transfer."""
    connection_share: float = 0
    """Of the buffer, over the busiest connection between nodes."""
    longest_wire_s: float = 0


@dataclass(frozen=True)
class Stage:
    loads: Loads
    delays: Delays
    pipeline_depth: int


@dataclass(frozen=True)
class Profile:
    stages: tuple[Stage, ...]
    slots: int
    sampled: str
    """Says what was sampled, if anything was."""
    link_s: LinkTimes | None = None
    """Per byte and directed link, over all stages. It is kept only for groups."""

    @cached_property
    def busiest_s(self) -> Floats:
        """Stages by kinds."""
        return np.array([stage.loads.busiest_s for stage in self.stages]).reshape(-1, len(LinkKind))

    @cached_property
    def delays(self) -> dict[str, Floats]:
        """Each field of Delays, as an array over the stages."""
        return {f.name: floats([getattr(s.delays, f.name) for s in self.stages]) for f in fields(Delays)}

    def drain_s(self, efficiency: Floats) -> Floats:
        """Per stage, seconds per byte of the buffer."""
        return np.asarray((self.busiest_s / efficiency).max(axis=1))

    def limiting_loads(self, efficiency: Floats) -> Loads | None:
        """Of the slowest stage, among those limited by the kind of link that takes the most time in all."""
        if not self.stages:
            return None
        kind, time_s = (self.busiest_s / efficiency).argmax(axis=1), self.drain_s(efficiency)
        return self.stages[int(np.argmax(time_s * (kind == np.bincount(kind, time_s).argmax())))].loads

    @property
    def floor_s(self) -> float:
        """Per byte, at line rate and with perfect load balancing."""
        return float(sum(stage.loads.balanced_s.max() for stage in self.stages))


def profile_schedule(
    fabric: Fabric,
    schedule: Schedule,
    *,
    seed: int = 0,
    connections: int = 1,
    same_rail: bool = False,
    max_transfers: int = MAX_TRANSFERS,
    groups: Ints | None = None,
) -> Profile:
    """With `groups`, every row of it runs the schedule at once, on the fabric's ranks that it lists."""
    if groups is not None:
        max_transfers //= len(groups)
    elif schedule.ranks != fabric.ranks:
        raise bad_input(f"the schedule has {schedule.ranks:,} ranks, and the fabric {fabric.ranks:,}")
    plans = [(phase, *_steps_to_route(phase, max_transfers)) for phase in schedule.phases]
    sampled = [(phase, steps) for phase, steps, _ in plans if not phase.uniform and len(steps) < phase.steps]
    # A sample of simultaneous flows would collide more than all of them do.
    averaged = any(phase.waits != "step" or phase.pipeline_depth > 1 for phase, _ in sampled)
    routing = policy(fabric, seed, connections=connections, same_rail=same_rail, averaged=averaged)
    router = _Router(fabric, schedule, routing, groups)
    stages: list[Stage] = []
    with explaining_cuts(fabric):
        for is_pipeline, group in groupby(plans, lambda plan: plan[0].pipeline_depth > 1):
            phases = list(group)
            stages += [router.together(phases)] if is_pipeline else router.in_turn(phases)
    note = " ".join(
        f"{len(steps):,} of the {phase.steps:,} steps of {phase.name!r} were sampled."
        for phase, steps in sampled
    )
    if averaged:
        note += " Hash collisions were averaged out."
    link_s = None if router.times_s is None else per_link(fabric, router.times_s)
    return Profile(tuple(stages), schedule.slots, note, link_s)


_Plan = tuple[Phase, list[int], float]
"""A phase, the steps of it to route, and how many steps each stands for."""


def _steps_to_route(phase: Phase, max_transfers: int) -> tuple[list[int], float]:
    if phase.uniform and phase.waits != "data":
        return [0], phase.steps
    if phase.steps <= 2 * _FEWEST_SAMPLES or phase.waits == "data":
        return list(range(phase.steps)), 1
    samples = max(_FEWEST_SAMPLES, max_transfers // max(1, len(phase.traffic(phase.steps // 2).src)))
    if samples >= phase.steps:
        return list(range(phase.steps)), 1
    # One step from each equal stretch. The golden ratio varies the offset, so no rail is favoured.
    position = np.arange(samples) + (np.arange(samples) * 0.6180339887 + 0.5) % 1
    return (position * phase.steps / samples).astype(int).tolist(), phase.steps / samples


class _Router:
    def __init__(
        self, fabric: Fabric, schedule: Schedule, routing: _native.Policy, groups: Ints | None
    ) -> None:
        self.schedule, self.actors, self.times_s = schedule, groups, None
        level, anchor = schedule.reducers.level, schedule.reducers.anchor
        if groups is not None:
            # Every group has reducing switches of its own.
            reducers = fabric.ranks + count_to(len(groups) * len(level)).reshape(len(groups), -1)
            self.actors, self.times_s = np.hstack([groups, reducers]), empty_times(fabric)
            level, anchor = ints(np.tile(level, len(groups))), ints(groups[:, anchor])
        self.loads = _native.Loads(fabric.router, routing, level, anchor)

    def in_turn(self, plans: list[_Plan]) -> Iterator[Stage]:
        for phase, steps, repeat in plans:
            for some in [[i] for i in steps] if phase.waits == "step" else [steps]:
                yield self.together([(phase, some, repeat)])

    def together(self, plans: list[_Plan]) -> Stage:
        delays, alone_s = Delays(), [0.0]
        for phase, steps, repeat in plans:
            follow = {"step": self._in_sequence, "nothing": self._at_once, "data": self._relayed}[phase.waits]
            alone_s += follow(phase, steps, repeat, delays)
        delays.fill_s = sum(alone_s) - max(alone_s)
        if self.times_s is not None:
            self.loads.add_times(self.times_s)
        return Stage(drain(self.loads), delays, min(phase.pipeline_depth for phase, _, _ in plans))

    def _route(
        self, phase: Phase, i: int, traffic: Traffic, repeat: float, delays: Delays
    ) -> tuple[np.ndarray, ...]:
        """Adds the load. Per transfer: its latency, its time alone, whether remote, whether by a NIC."""
        progress.report(f"Routing {self.schedule.collective}", i / phase.steps)
        check_actors(self.schedule, traffic, f"phase {phase.name!r}, step {i}")
        share = floats(traffic.slots * (repeat / self.schedule.slots))
        latency_s, alone_s, uses_nic = self._add(traffic, share)
        network, remote = uses_nic.view(bool), (traffic.src != traffic.dst) & (share > 0)
        delays.largest_share = max(delays.largest_share, share.max(initial=0, where=remote) / repeat)
        same_peers = 1 if phase.uniform else repeat
        delays.connection_share = max(
            delays.connection_share, share.max(initial=0, where=network) / same_peers
        )
        delays.longest_wire_s = max(delays.longest_wire_s, latency_s.max(initial=0))
        return latency_s, alone_s, remote, network

    def _add(self, traffic: Traffic, share: Floats) -> tuple[np.ndarray, ...]:
        if self.actors is None:
            return self.loads.add(traffic.src, traffic.dst, share, NO_LABELS, NO_LABELS)
        src, dst, groups = (
            ints(self.actors[:, traffic.src]),
            ints(self.actors[:, traffic.dst]),
            len(self.actors),
        )
        routed = self.loads.add(src, dst, np.tile(share, groups), NO_LABELS, NO_LABELS)
        latency_s, alone_s, uses_nic = (column.reshape(groups, -1) for column in routed)
        # All groups load the links, and the one with the farthest to go gives the delays.
        slowest = np.argmax(latency_s.sum(axis=1) + _NETWORK_HOP_S * uses_nic.sum(axis=1))
        return latency_s[slowest], alone_s[slowest], uses_nic[slowest]

    def _in_sequence(self, phase: Phase, steps: list[int], repeat: float, delays: Delays) -> list[float]:
        alone = []
        for i in steps:
            latency_s, alone_s, remote, network = self._route(phase, i, phase.traffic(i), repeat, delays)
            if not remote.any():
                continue
            # Going round a ring, a block meets each kind of hop in proportion, not the slowest at every step.
            is_ring = phase.uniform and repeat > 1
            crossings = np.ceil(repeat * network[remote].mean() - 1e-9) if is_ring else repeat * network.any()
            delays.network_hops += crossings
            delays.inside_hops += repeat - crossings
            delays.wire_s += repeat * (latency_s[remote].mean() if is_ring else latency_s.max())
            delays.lockstep_s += repeat * latency_s.max()
            alone.append(float(alone_s.max()))
        return alone if phase.pipeline_depth > 1 else []

    def _at_once(self, phase: Phase, steps: list[int], repeat: float, delays: Delays) -> list[float]:
        slowest_s = longest_s = inside = outside = 0.0
        for i in steps:
            latency_s, alone_s, remote, network = self._route(phase, i, phase.traffic(i), repeat, delays)
            slowest_s, longest_s = (
                max(slowest_s, alone_s.max(initial=0) / repeat),
                max(longest_s, latency_s.max(initial=0)),
            )
            outside += repeat * np.count_nonzero(remote & network) / self.schedule.ranks
            inside += repeat * np.count_nonzero(remote & ~network) / self.schedule.ranks
        if outside:
            delays.network_hops += 1
        elif inside:
            delays.inside_hops += 1
        delays.network_messages += max(0, outside - 1)
        delays.inside_messages += max(0, inside - 1)
        delays.wire_s += longest_s
        delays.lockstep_s += longest_s
        return [slowest_s]

    def _relayed(self, phase: Phase, steps: list[int], repeat: float, delays: Delays) -> list[float]:
        listed = [phase.step(i) for i in steps]
        routed = [self._route(phase, i, step.traffic(), 1, delays) for i, step in enumerate(listed)]
        latency_s, alone_s, remote, network = (
            routed[0] if len(routed) == 1 else map(np.concatenate, zip(*routed, strict=True))
        )
        cost = latency_s.astype(np.float32) + np.where(
            network, np.float32(_NETWORK_HOP_S), np.float32(_INSIDE_HOP_S)
        )
        depth, chain = relay_order(self.schedule, listed, cost)
        if (depth < 0).any():
            raise ScheduleError(f"phase {phase.name!r}: deadlock; `verify` names the ranks")
        delays.network_hops += np.count_nonzero(network[chain])
        delays.inside_hops += np.count_nonzero(remote[chain] & ~network[chain])
        delays.wire_s += latency_s[chain].sum()
        delays.lockstep_s += latency_s[chain].sum()
        return list(alone_s[chain].tolist())
