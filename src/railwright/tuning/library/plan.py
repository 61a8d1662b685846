"""From times, modelled or measured, to what to change."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from statistics import geometric_mean
from typing import Any

from railwright.collectives.schedule import Collective

MARGIN = 0.05
"""What an option must save in every draw to replace the library's own choice."""
_JOB_MARGIN = 0.02  # more queue pairs or channels have costs that a lone collective does not show
_SMALL_BYTES = 1024


@dataclass(frozen=True, order=True)
class Option:
    algorithm: str = ""
    protocol: str = ""
    channels: int = 0
    """0 leaves them to the library."""

    def __str__(self) -> str:
        words = (self.algorithm, self.protocol, f"{self.channels} channels" if self.channels else "")
        return " ".join(filter(None, words)) or "own choice"


OWN = Option()
Variant = tuple[tuple[str, Any], ...]
"""Keys of the cluster file that hold for a whole job. The baseline has none."""
Draw = dict[tuple[Variant, Collective], dict[Option, dict[int, float]]]
"""Microseconds by size, from one seed or one repeat of every run."""
Picks = Mapping[Collective, Mapping[int, Option]]


@dataclass(frozen=True)
class Plan:
    variant: Variant
    picks: Picks
    """By size, in rising order."""


@dataclass(frozen=True)
class Rule:
    collective: Collective
    least_bytes: int
    most_bytes: int
    option: Option


@dataclass(frozen=True)
class Found:
    plan: Plan
    draws: list[Draw]
    """To judge it by."""
    baseline: list[dict[str, Any]]
    best: list[dict[str, Any]]
    """Results as `simulate collective` gives them, in the order of the picks."""
    nodes: int
    ranks: int
    notes: list[str]


def unchanged(draw: Draw) -> Plan:
    own = {name: options[OWN] for (variant, name), options in draw.items() if not variant and OWN in options}
    return Plan((), {name: dict.fromkeys(sorted(times), OWN) for name, times in own.items()})


def mean_us(plan: Plan, draw: Draw) -> float:
    """Geometric, so that every size and collective counts alike."""
    return geometric_mean(
        draw[plan.variant, name][option][size]
        for name, picks in plan.picks.items()
        for size, option in picks.items()
    )


def plan_for(variant: Variant, draws: Sequence[Draw], is_by_size: bool) -> Plan | None:
    """None if the variant lacks a time that the baseline has."""
    picks: dict[Collective, dict[int, Option]] = {}
    for name, sizes in unchanged(draws[0]).picks.items():
        picks[name] = {}
        for group in [[size] for size in sizes] if is_by_size else [list(sizes)]:
            times = {
                option: [geometric_mean(d[variant, name][option][size] for size in group) for d in draws]
                for option, known in draws[0].get((variant, name), {}).items()
                if all(size in known for size in group)
            }
            if not times:
                return None
            picks[name] |= dict.fromkeys(group, _pick(times))
    return Plan(variant, picks)


def _pick(times: dict[Option, list[float]]) -> Option:
    own = times.get(OWN)
    wins = [
        option
        for option, draws in times.items()
        if own is None or all(t < (1 - MARGIN) * usual for t, usual in zip(draws, own, strict=True))
    ]
    return min(wins, key=lambda option: (geometric_mean(times[option]), option), default=OWN)


def least_change(plans: Sequence[Plan], draws: Sequence[Draw]) -> Plan:
    """The first that is nearly as fast as the fastest."""
    means = [geometric_mean(mean_us(plan, draw) for draw in draws) for plan in plans]
    return next(p for p, mean in zip(plans, means, strict=True) if mean <= min(means) * (1 + _JOB_MARGIN))


def confirmed(plan: Plan, draws: Sequence[Draw]) -> Plan:
    """The plan if it wins in every one of these draws, and otherwise the baseline."""
    baseline = unchanged(draws[0])
    return plan if all(mean_us(plan, draw) < mean_us(baseline, draw) for draw in draws) else baseline


def rules_of(plan: Plan) -> list[Rule]:
    """A rule ends halfway, on a log scale, to the next size that was timed, and never beyond the last."""
    rules = []
    for name, picks in plan.picks.items():
        sizes, first = list(picks), 0
        ends = [*(math.isqrt(a * b) for a, b in pairwise(sizes)), sizes[-1]]
        starts = [0 if sizes[0] <= _SMALL_BYTES else sizes[0], *(end + 1 for end in ends)]
        for option, run in groupby(picks.values()):
            last = first + len(list(run)) - 1
            if option != OWN:
                rules.append(Rule(name, starts[first], ends[last], option))
            first = last + 1
    return rules
