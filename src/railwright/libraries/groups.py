"""One collective in many groups of ranks at once, as a training job or a service calls it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from railwright.arrays import Floats, Ints, floats
from railwright.cluster.unused import unused_by_flows
from railwright.collectives.algorithms import ALGORITHMS, build_schedule
from railwright.collectives.layout import layout_of, layout_of_groups
from railwright.collectives.schedule import Collective, Phase, Schedule, Step, transfers
from railwright.engines.bottleneck import Bottleneck
from railwright.engines.link_times import LinkTimes, at_efficiency, slowed_by
from railwright.engines.profile import Profile, profile_schedule
from railwright.fabric.graph import Fabric, LinkKind
from railwright.fabric.routing import describe_balancing
from railwright.libraries.constants import fitted_constants
from railwright.libraries.costs import Terms, cost
from railwright.libraries.forcing import force
from railwright.libraries.predictor import library_for, what_limits


@dataclass(frozen=True, eq=False)
class Call:
    """One call in every group. It lasts until the slowest group is done."""

    fabric: Fabric
    size_bytes: int
    time_s: float
    algorithm: str
    profile: Profile
    terms: Terms

    @cached_property
    def bottleneck(self) -> Bottleneck:
        return what_limits(self.fabric, self.profile, self.terms, self.size_bytes)

    def link_s(self) -> LinkTimes:
        """For how long it keeps each link sending at line rate."""
        assert self.profile.link_s is not None
        return self.profile.link_s * np.float32(self.size_bytes)

    def shares(self) -> LinkTimes:
        """How much of what each link can give it takes, on average."""
        return at_efficiency(self.fabric, self.link_s(), self.terms.efficiency * self.time_s)


class Groups:
    """Each row of `ranks` is a group. An algorithm is routed once, however many sizes choose it.

    A send_recv goes one way, from the first rank of a pair to the second. With `load`, the first rank of each
    group receives that many times its share of an all-to-all. `background` is the share of each link that
    other traffic asks for.
    """

    def __init__(
        self,
        fabric: Fabric,
        ranks: Ints,
        *,
        seed: int = 0,
        load: float = 1,
        background: LinkTimes | None = None,
    ) -> None:
        self.fabric, self.ranks, self.layout = fabric, ranks, layout_of_groups(fabric, ranks)
        self.library = library_for(fabric.cluster, self.layout)
        self.notes: list[str] = []
        self._seed, self._load, self._background = seed, load, background
        self._profiles: dict[tuple[Collective, str], Profile] = {}
        self._calls: dict[tuple[Collective, int], Call] = {}

    def call(self, collective: Collective, size_bytes: float) -> Call:
        key = collective, max(1, round(size_bytes))
        if key not in self._calls:
            self._calls[key] = self._timed(*key)
        return self._calls[key]

    def network_connections(self) -> int:
        """The most connections that one rank has over the network, for all calls so far."""
        size, island = self.layout.ranks, self.layout.island_ranks
        counts: dict[str, Floats] = {}
        for collective, algorithm in self._profiles:
            schedule, pairs = self._schedule(collective, algorithm), [np.empty(0, np.int64)]
            for phase in schedule.phases:
                for i in range(1 if phase.uniform else phase.steps):
                    step = phase.traffic(i)
                    ends = np.maximum(step.src, step.dst)
                    remote = (ends < size) & (step.src // island != step.dst // island)
                    pairs.append(step.src[remote].astype(np.int64) * size + step.dst[remote])
            # A connection goes one way, and has a queue pair at each end.
            ends = np.concatenate(np.divmod(np.unique(np.concatenate(pairs)), size))
            each = self.library.connections(collective, algorithm)
            # Collectives that run the same algorithm share its connections.
            counts[algorithm] = np.maximum(counts.get(algorithm, 0), each * np.bincount(ends, minlength=size))
        return int(sum(counts.values(), np.zeros(size)).max())

    def _timed(self, collective: Collective, size_bytes: int) -> Call:
        choice = self.library.choose(collective, size_bytes, self._forced(collective))
        profile = self._profile(collective, choice.algorithm)
        terms = self.library.terms(collective, choice, fitted_constants())
        if self._background is not None:
            assert profile.link_s is not None
            own = at_efficiency(self.fabric, profile.link_s, terms.efficiency)
            terms = replace(terms, efficiency=terms.efficiency / slowed_by(own, self._background))
        time_s = float(cost(profile, terms, floats([size_bytes])).time_s[0])
        return Call(self.fabric, size_bytes, time_s, choice.algorithm, profile, terms)

    def _forced(self, collective: Collective) -> str | None:
        name = force(None, self.fabric.cluster, collective, layout_of(self.fabric)).name
        if name and not ALGORITHMS[name].can_run(collective, self.layout):
            self.notes.append(f"Groups of {self.layout.ranks:,} cannot run {name}, so the library chose.")
            return None
        return name

    def _profile(self, collective: Collective, algorithm: str) -> Profile:
        if (collective, algorithm) not in self._profiles:
            self._profiles[collective, algorithm] = profile = profile_schedule(
                self.fabric,
                self._schedule(collective, algorithm),
                seed=self._seed,
                connections=self.library.connections(collective, algorithm),
                same_rail=self.library.keeps_to_rails(collective, algorithm),
                groups=self.ranks,
            )
            self.notes += self.library.caveats(algorithm)
            if profile.sampled:
                self.notes.append(f"{collective}, {algorithm}: {profile.sampled}")
        return self._profiles[collective, algorithm]

    def _schedule(self, collective: Collective, algorithm: str) -> Schedule:
        if collective == "send_recv":
            return Schedule(collective, 2, 1, (Phase("send", 1, lambda _: transfers(0, 1, 0, 1)),))
        schedule = build_schedule(collective, algorithm, self.layout)
        if collective == "all_to_all" and self._load > 1:
            return replace(schedule, phases=[self._skewed(phase) for phase in schedule.phases])
        return schedule

    def _skewed(self, phase: Phase) -> Phase:
        size = self.layout.ranks
        fill = np.full(size, (size - self._load) / (size - 1))
        fill[0] = self._load

        def step(i: int) -> Step:
            even = phase.step(i)
            return replace(even, fill=fill[even.dst])

        return replace(phase, step=step)


def fabric_assumptions(fabric: Fabric, used: list[Groups], seed: int) -> tuple[str, ...]:
    """What the calls of these groups rest on."""
    lines = []
    for groups in used:
        lines += [*groups.library.assumptions(), *groups.notes, *groups.library.unused_settings()]
    if fabric.tiers > 1 or fabric.link_counts[LinkKind.SWITCH_SWITCH]:
        lines.append(describe_balancing(fabric, seed))
    return tuple(dict.fromkeys([*lines, *unused_by_flows(fabric.cluster), *fabric.notes]))
