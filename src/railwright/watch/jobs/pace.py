"""Stragglers, low bandwidth and slow steps, from the steps of a few seconds."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice
from statistics import median

import numpy as np

from railwright.arrays import Longs
from railwright.cluster.units import format_time
from railwright.doctor.case import Case
from railwright.doctor.diagnosis import RULES
from railwright.doctor.rule import Hit
from railwright.facts.base import Origin
from railwright.facts.job import Profile
from railwright.watch.jobs.history import LASTING, MARKED, History, Sample, typical
from railwright.watch.jobs.job import Job, Sums, values
from railwright.watch.monitor.signs import Layer, Sign, live_rule

BANDWIDTH = live_rule("job.bandwidth", "A job's collectives are slower than they were", 20, shows="slow")
SLOW_STEP = live_rule("job.slow-step", "A job's steps are slower than they were", 10, shows="slow")
_SLOW, _LOW_BANDWIDTH, _LEAST_SHARE = 1.25, 0.7, 0.05
_MOST_GROUPS, _MOST_NAMED = 16, 8


def judge_pace(job: Job, port_rates: Mapping[str, float]) -> list[Sign]:
    """Turns the job's sums into a sample of its history."""
    history, groups = job.history, _alike(job.sums)
    if not history.is_warm:
        history.is_warm = True
        return []
    stragglers = dict(islice((found for ranks in groups for found in _stragglers(job, ranks)), _MOST_NAMED))
    sample = replace(_sample(job.sums, groups[0], port_rates), stragglers=frozenset(stragglers))
    baseline = history.baseline
    if baseline and _is_other_work(history, sample, baseline):
        history.healthy.clear()
        baseline = None
    history.add(_judged(sample, baseline, history) if baseline else sample)
    latest = history.latest
    if len(latest) < LASTING:
        return []
    signs = [sign for rank, sign in stragglers.items() if all(rank in each.stragglers for each in latest)]
    if baseline:
        signs += _slowness(job, _profile(job, _middle(job.sums, groups[0])), baseline)
    return signs


def _alike(sums: Sums) -> list[Longs]:
    """Ranks with equally many collectives in a step, as those of a pipeline stage. The most come first."""
    ranks = np.flatnonzero(values(sums.steps))
    calls = np.round(values(sums.collectives)[ranks] / values(sums.steps)[ranks])
    kinds, counts = np.unique(calls, return_counts=True)
    return [ranks[calls == kind] for kind in kinds[np.argsort(-counts, kind="stable")[:_MOST_GROUPS]]]


def _by_communication(sums: Sums, ranks: Longs) -> Longs:
    """By its share of the time, since ranks' reports do not end at quite the same step."""
    return ranks[np.argsort(values(sums.communication_s)[ranks] / values(sums.duration_s)[ranks])]


def _middle(sums: Sums, ranks: Longs) -> int:
    return int(_by_communication(sums, ranks)[len(ranks) // 2])


def _own_parts(sums: Sums, rank: int) -> dict[str, float]:
    """What a rank does in a step outside collectives. A span that overlaps one counts for less."""
    steps, own_s = sums.steps[rank], sums.duration_s[rank] - sums.communication_s[rank]
    marked = {MARKED + name: column[rank] for name, column in sums.marked_s.items()}
    scale = min(1.0, own_s / (sum(marked.values()) or 1.0))
    parts = {"compute": max(0.0, own_s - sum(marked.values()))} | {n: s * scale for n, s in marked.items()}
    return {name: time_s / steps for name, time_s in parts.items()}


def _sample(sums: Sums, ranks: Longs, port_rates: Mapping[str, float]) -> Sample:
    """Of the middle rank. The last to arrive waits for nobody, so its collectives time the network."""
    ordered = _by_communication(sums, ranks)
    last, middle = int(ordered[0]), int(ordered[len(ranks) // 2])
    step_s = sums.duration_s[middle] / sums.steps[middle]
    network_s, all_s = (step_s * sums.communication_s[r] / sums.duration_s[r] for r in (last, middle))
    parts_s = _own_parts(sums, middle) | {"waiting": all_s - network_s, "network": network_s}
    return Sample(step_s, parts_s, sums.size_bytes[middle] / sums.steps[middle], port_rates)


def _profile(job: Job, rank: int) -> Profile:
    """Of its mean step."""
    sums, host = job.sums, job.homes.get(rank, "")
    steps = sums.steps[rank]
    step_s, talk_s = sums.duration_s[rank] / steps, sums.communication_s[rank] / steps
    text = f"rank {rank} is in collectives for {talk_s * 1e3:,.1f} ms of a step of {step_s * 1e3:,.1f} ms"
    calls = round(sums.collectives[rank] / steps)
    # How much of it is hidden behind computation is not known, so none is claimed to be exposed.
    return Profile(Origin(f"{host}'s agent", 0, text, host), rank, step_s * 1e6, talk_s * 1e6, 0.0, calls)


def _stragglers(job: Job, ranks: Longs) -> Iterator[tuple[int, Sign]]:
    """The rule sees only the ranks that can matter to it: the few that wait least, and the middle ones."""
    ordered, half = _by_communication(job.sums, ranks), len(ranks) // 2
    sums, least, middle = job.sums, int(ordered[0]), int(ordered[half])
    if (
        sums.communication_s[least] / sums.steps[least]
        > 0.6 * sums.communication_s[middle] / sums.steps[middle]
    ):
        return
    chosen = np.union1d(ordered[:_MOST_NAMED], ordered[half : half + _MOST_NAMED + 1]).tolist()
    rule = RULES["speed.straggler"]
    for hit in rule.check(Case([_profile(job, rank) for rank in chosen], set())):
        if not isinstance(hit, Hit):
            continue
        slow, usual = (fact.rank or 0 for fact in hit.facts if isinstance(fact, Profile))
        own, others, host = _own_parts(sums, slow), _own_parts(sums, usual), job.homes.get(slow, "")
        part = max(own, key=lambda name: own[name] - others[name])
        summary = hit.summary.replace("the trace", "a step") + (
            f" It spends {format_time(own[part])} in {part}, and they {format_time(others[part])}."
        )
        hit = replace(hit, summary=summary, places=(f"rank {slow} on {host}",))
        yield slow, Sign(rule, hit, Layer.COLLECTIVE, job.subject, (host,), job=job.name)


def _is_other_work(history: History, sample: Sample, baseline: Sample) -> bool:
    """Such as a larger batch, or another phase of the training."""
    sizes = [each.size_bytes for each in (*history.latest[1:], sample)]
    return all(abs(size - baseline.size_bytes) > 0.2 * baseline.size_bytes for size in sizes)


def _judged(sample: Sample, baseline: Sample, history: History) -> Sample:
    """A job whose pace is uneven must stray further."""
    usual_s, network_s = baseline.parts_s["network"], sample.parts_s["network"]
    step_spread_s = median(abs(each.step_s - baseline.step_s) for each in history.healthy)
    network_spread_s = median(abs(each.parts_s["network"] - usual_s) for each in history.healthy)
    lost_s = max(_LEAST_SHARE * baseline.step_s, 6 * network_spread_s)
    now_gbs, usual_gbs = sample.bandwidth_gbs, baseline.bandwidth_gbs
    return replace(
        sample,
        is_slow=sample.step_s > max(_SLOW * baseline.step_s, baseline.step_s + 6 * step_spread_s),
        is_network_slow=bool(
            now_gbs and usual_gbs and now_gbs < _LOW_BANDWIDTH * usual_gbs and network_s > usual_s + lost_s
        ),
    )


def _slowness(job: Job, profile: Profile, baseline: Sample) -> Iterator[Sign]:
    latest, hosts = job.history.latest, tuple(sorted(job.hosts))
    now = typical(latest)
    if all(each.is_network_slow for each in latest) and now.bandwidth_gbs and baseline.bandwidth_gbs:
        summary = (
            f"Its collectives move {now.bandwidth_gbs:.3g} GB/s, "
            f"where they moved {baseline.bandwidth_gbs:.3g} GB/s."
        )
        fix = "Look for errors, pauses and congestion on its hosts' ports. `railwright explain` ranks them."
        hit = Hit([profile], "", summary, fix, places=(job.subject,))
        yield Sign(BANDWIDTH, hit, Layer.COLLECTIVE, job.subject, hosts, job=job.name)
    if all(each.is_slow for each in latest):
        extra_s = now.step_s - baseline.step_s
        grown = {name: time_s - baseline.parts_s.get(name, 0.0) for name, time_s in now.parts_s.items()}
        causes = ", ".join(
            f"{name} +{format_time(grown[name])}"
            for name in sorted(grown, key=grown.__getitem__, reverse=True)
            if grown[name] > _LEAST_SHARE * extra_s
        )
        summary = (
            f"A step takes {format_time(now.step_s)}, and took {format_time(baseline.step_s)}: {causes}."
        )
        fix = "`railwright explain` ranks the likely origins."
        hit = Hit([profile], "", summary, fix, places=(job.subject,))
        yield Sign(SLOW_STEP, hit, Layer.STEP, job.subject, hosts, job=job.name)
