"""Over a whole step: what was sent, and which links it kept busy."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from railwright.collectives.schedule import Collective
from railwright.engines.bottleneck import link_title
from railwright.fabric.graph import LinkKind
from railwright.libraries.groups import Call
from railwright.workloads.training.traffic import Exchange, Kind, Traffic

Calls = list[tuple[Exchange, float]]


@dataclass(frozen=True)
class Communication:
    """One collective of one kind of parallelism, on the stage that calls it the most."""

    kind: Kind
    collective: Collective
    group_ranks: int
    calls: float
    """Per step."""
    total_bytes: float
    total_s: float
    """With what is hidden behind compute."""
    size_bytes: int
    """Of the call that takes the most time in all, which the other fields describe too."""
    time_us: float
    algorithm: str
    limit: str
    bottleneck: str


@dataclass(frozen=True)
class HotLink:
    """The busiest link of its tier."""

    tier: str
    link: tuple[str, str]
    busy: float
    """The share of the step for which it sends at line rate."""
    mean_busy: float
    """Over the tier's links."""
    mostly: Kind


def calls_per_step(traffic: Traffic) -> Calls:
    run, s = traffic.run, traffic.run.split

    def on_busiest_stage(exchanges: list[Exchange], counts: list[np.ndarray]) -> Calls:
        by_stage = sum(
            (count * e.call.time_s for e, count in zip(exchanges, counts, strict=True)), np.zeros(s.pp)
        )
        return [(e, float(count[by_stage.argmax()])) for e, count in zip(exchanges, counts, strict=True)]

    parts, once = run.by_stage(run.parts) * s.micro_batches, [*traffic.gathers, *traffic.reductions]
    found = on_busiest_stage(traffic.in_layers, [parts @ e.count.sum(axis=0) for e in traffic.in_layers])
    found += [(e, 2.0 * s.micro_batches * s.virtual_stages) for e in traffic.between_stages]
    found += on_busiest_stage(once, [run.by_stage(e.count) for e in once])
    found += [(e, 1 / run.job.sync.local_steps) for e in traffic.apart]
    return [(exchange, count) for exchange, count in found if count]


def communication(calls: Calls) -> tuple[Communication, ...]:
    rows: dict[tuple[Kind, Collective, int], Calls] = defaultdict(list)
    for exchange, count in calls:
        key = exchange.kind, exchange.collective, exchange.ranks
        rows[key].append((exchange, count))
        if exchange.collective == "send_recv":  # these are alternatives, each of another stage
            rows[key] = [max(rows[key], key=lambda each: each[0].call.time_s)]
    found = []
    for key, each in rows.items():
        main = max(each, key=lambda pair: pair[0].call.time_s * pair[1])[0].call
        found.append(
            Communication(
                *key,
                calls=sum(count for _, count in each),
                total_bytes=sum(count * e.call.size_bytes for e, count in each),
                total_s=sum(count * e.call.time_s for e, count in each),
                size_bytes=main.size_bytes,
                time_us=main.time_s * 1e6,
                algorithm=main.algorithm,
                limit=main.bottleneck.limit,
                bottleneck=main.bottleneck.explanation,
            )
        )
    return tuple(found)


def hottest_links(traffic: Traffic, calls: Calls, step_s: float) -> tuple[HotLink, ...]:
    """Every stage is taken to send as much as the busiest."""
    fabric = traffic.run.fabric
    # Calls that were routed together differ only in size.
    routed: dict[tuple[Kind, int], tuple[Call, float, bool]] = {}
    for e, count in calls:
        _, so_far, _ = routed.get(key := (e.kind, id(e.call.profile)), (None, 0.0, False))
        routed[key] = e.call, so_far + count * e.call.size_bytes, e.collective == "send_recv"
    by_kind: dict[Kind, np.ndarray] = {}
    for (kind, _), (call, total_bytes, goes_both_ways) in routed.items():
        link_s = call.link_s().reshape(-1, 2) * np.float32(total_bytes / call.size_bytes)
        if goes_both_ways:  # half are gradients, on their way back
            link_s = (link_s + link_s[:, ::-1]) / 2
        by_kind[kind] = link_s + by_kind.get(kind, 0)
    busy_s, found = sum(by_kind.values(), np.zeros((len(fabric.links), 2), np.float32)), []
    for tier in LinkKind:
        links = np.flatnonzero(fabric.links.kind == tier)
        if tier in (LinkKind.PCIE, LinkKind.HOST) or not (times_s := busy_s[links]).any():
            continue
        i, side = divmod(int(times_s.argmax()), 2)
        found.append(
            HotLink(
                tier=link_title(fabric, tier),
                link=fabric.link_ends(2 * int(links[i]) + side),
                busy=float(times_s[i, side]) / step_s,
                mean_busy=float(times_s.mean(dtype=float)) / step_s,
                mostly=max(by_kind, key=lambda kind: by_kind[kind][links[i], side]),
            )
        )
    return tuple(sorted(found, key=lambda link: -link.busy))
