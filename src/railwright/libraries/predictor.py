"""Times one collective on one fabric, size by size, and names what limits it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from railwright.arrays import Floats, floats
from railwright.cluster.model import Cluster
from railwright.cluster.units import format_time, plural
from railwright.collectives.algorithms import build_schedule
from railwright.collectives.custom import blaming
from railwright.collectives.layout import Layout, layout_of
from railwright.collectives.schedule import Collective, Schedule, bus_factor
from railwright.engines.bottleneck import Bottleneck, explain_link
from railwright.engines.packet.run import Totals
from railwright.engines.profile import Profile, profile_schedule
from railwright.engines.schedules import can_expand, exact_time_s, staged_time
from railwright.engines.wire import payload_efficiency
from railwright.fabric.graph import Fabric, LinkKind
from railwright.libraries.constants import fitted_constants
from railwright.libraries.costs import Terms, cost
from railwright.libraries.forcing import Algorithm, force
from railwright.libraries.hccl import Hccl
from railwright.libraries.library import Choice, Library
from railwright.libraries.mpi import Mpi
from railwright.libraries.nccl import Nccl, Rccl

_LIBRARIES: dict[str, type[Library]] = {"nccl": Nccl, "rccl": Rccl, "hccl": Hccl, "mpi": Mpi}


def library_for(cluster: Cluster, layout: Layout) -> Library:
    return _LIBRARIES[cluster.library_name](cluster, layout)


@dataclass(frozen=True)
class TierLoad:
    """Shares of the collective's time for which links would be sending at line rate."""

    kind: LinkKind
    busiest: float
    mean: float


@dataclass(frozen=True)
class SizeResult:
    size_bytes: int
    time_us: float
    algbw_gbs: float
    busbw_gbs: float
    ceiling_gbs: float
    """Bus bandwidth of the same algorithm at line rate, with perfect load balancing and no latency."""
    algorithm: str
    protocol: str
    channels: int
    bottleneck: Bottleneck
    loads: tuple[TierLoad, ...]
    time_range_us: tuple[float, float]
    """Least and greatest over the seeds; the other figures are those of the median seed."""
    added_us: float | None = None
    """What the packet engine added to the time."""
    counters: Totals | None = None
    """From the packet engine."""


class Predictor:
    """One collective on one fabric. Each algorithm is routed once, however many sizes choose it."""

    def __init__(self, fabric: Fabric, collective: Collective, algorithm: Algorithm = None) -> None:
        self.fabric, self.collective, self.layout = fabric, collective, layout_of(fabric)
        self.library = library_for(fabric.cluster, self.layout)
        self.forced = force(algorithm, fabric.cluster, collective, self.layout)
        self.notes = list(self.forced.notes)
        self._schedules: dict[str, Schedule] = {}
        self.reseed(0)

    def reseed(self, seed: int) -> None:
        self._seed = seed
        self._profiles: dict[str, Profile] = {}
        self._bottlenecks: dict[tuple[str, str], Bottleneck] = {}

    def choice(self, size_bytes: int) -> Choice:
        return self.library.choose(self.collective, size_bytes, self.forced.name)

    def schedule(self, algorithm: str) -> Schedule:
        if algorithm not in self._schedules:
            self._schedules[algorithm] = self.forced.schedule or build_schedule(
                self.collective, algorithm, self.layout
            )
            self.notes += self.library.caveats(algorithm)
        return self._schedules[algorithm]

    def profile(self, algorithm: str) -> Profile:
        if algorithm not in self._profiles:
            with blaming(self.forced.source):
                self._profiles[algorithm] = profile = profile_schedule(
                    self.fabric,
                    self.schedule(algorithm),
                    seed=self._seed,
                    connections=self.library.connections(self.collective, algorithm),
                    same_rail=self.library.keeps_to_rails(self.collective, algorithm),
                )
            if profile.sampled:
                self.notes.append(f"{self.collective}, {algorithm}: {profile.sampled}")
        return self._profiles[algorithm]

    def result(
        self, size_bytes: int, ideal: bool, keep_latency: bool, choice: Choice | None = None
    ) -> SizeResult:
        choice = choice or self.choice(size_bytes)
        choice = Choice(choice.algorithm) if ideal else choice
        profile = self.profile(choice.algorithm)
        if ideal:
            time_s, bottleneck = self._ideal_time(choice, profile, size_bytes, keep_latency)
        else:
            time_s, bottleneck = self._library_time(choice, profile, size_bytes)
        factor, floor_s = bus_factor(self.collective, self.fabric.ranks), profile.floor_s
        algbw_gbs = size_bytes / time_s / 1e9 if time_s else 0.0
        return SizeResult(
            size_bytes=size_bytes,
            time_us=time_s * 1e6,
            algbw_gbs=algbw_gbs,
            busbw_gbs=algbw_gbs * factor,
            ceiling_gbs=factor / floor_s / 1e9 if floor_s else 0.0,
            algorithm=choice.algorithm,
            protocol=choice.protocol,
            channels=choice.channels,
            bottleneck=bottleneck,
            loads=self._loads(profile, algbw_gbs * 1e9),
            time_range_us=(time_s * 1e6, time_s * 1e6),
        )

    def _library_time(self, choice: Choice, profile: Profile, size_bytes: int) -> tuple[float, Bottleneck]:
        terms = self.library.terms(self.collective, choice, fitted_constants())
        time_s = float(cost(profile, terms, floats([size_bytes])).time_s[0])
        return time_s, what_limits(
            self.fabric,
            profile,
            terms,
            size_bytes,
            lambda: self._busiest_link(choice, profile, terms.efficiency),
        )

    def _ideal_time(
        self, choice: Choice, profile: Profile, size_bytes: int, with_latency: bool
    ) -> tuple[float, Bottleneck]:
        efficiency, schedule = (
            payload_efficiency(self.fabric.cluster, ideal=True),
            self.schedule(choice.algorithm),
        )
        staged = staged_time(profile, size_bytes, efficiency, with_latency=with_latency)
        time_s = staged.sending_s + staged.latency_s
        if can_expand(schedule):
            same_rail = self.library.keeps_to_rails(self.collective, choice.algorithm)
            time_s = exact_time_s(
                self.fabric,
                schedule,
                size_bytes,
                efficiency,
                with_latency=with_latency,
                seed=self._seed,
                connections=self.library.connections(self.collective, choice.algorithm),
                same_rail=same_rail,
            )
        else:
            self.notes.append(
                f"{choice.algorithm}: each step or pipeline lasts until its most loaded link drains."
            )
        if staged.latency_s > staged.sending_s:
            return time_s, _latency_bottleneck(profile, staged.latency_s)
        return time_s, self._busiest_link(choice, profile, efficiency)

    def _busiest_link(self, choice: Choice, profile: Profile, efficiency: Floats) -> Bottleneck:
        key = choice.algorithm, choice.protocol
        if key not in self._bottlenecks:
            self._bottlenecks[key] = explain_link(self.fabric, profile.limiting_loads(efficiency), efficiency)
        return self._bottlenecks[key]

    def _loads(self, profile: Profile, bytes_per_s: float) -> tuple[TierLoad, ...]:
        busiest = profile.busiest_s.sum(axis=0) * bytes_per_s
        total = (
            sum((stage.loads.total_bytes for stage in profile.stages), np.zeros(len(LinkKind))) * bytes_per_s
        )
        capacity = self.fabric.capacity_bytes_per_s
        return tuple(
            TierLoad(k, float(busiest[k]), float(total[k] / capacity[k])) for k in LinkKind if capacity[k]
        )


def what_limits(
    fabric: Fabric,
    profile: Profile,
    terms: Terms,
    size_bytes: int,
    busiest_link: Callable[[], Bottleneck] | None = None,
) -> Bottleneck:
    """`busiest_link` lets a caller with many sizes remember that answer."""
    parts = cost(profile, terms, floats([size_bytes]))
    copy_s = floats([size_bytes * terms.copy_s_per_byte])
    limit = np.argmax([parts.links_s, parts.latency_s, parts.window_s, parts.software_s, copy_s])
    if limit == 0 and busiest_link:
        return busiest_link()
    if limit == 0:
        return explain_link(fabric, profile.limiting_loads(terms.efficiency), terms.efficiency)
    if limit == 1:
        return _latency_bottleneck(profile, parts.latency_s[0])
    if limit == 2:
        trip = format_time(2 * profile.delays["longest_wire_s"].max() + terms.network_hop_s)
        return Bottleneck("window", f"The library's buffers run dry during a round trip of {trip}.")
    if limit == 3:
        return Bottleneck("channels", "library.channels leaves too few channels to fill the links.")
    return Bottleneck("copy", "Each rank's copy of its own share takes the longest.")


def _latency_bottleneck(profile: Profile, latency_s: float) -> Bottleneck:
    network = round(profile.delays["network_hops"].sum())
    hops = network + round(profile.delays["inside_hops"].sum())
    peers = round((profile.delays["inside_messages"] + profile.delays["network_messages"]).sum())
    what = f"{plural(hops, 'hop')} in a row, {network:,} of them over the network"
    if peers:
        what += f", and {plural(peers, 'more message')} per rank"
    return Bottleneck("latency", f"Latency: {format_time(latency_s)} for {what}.")
