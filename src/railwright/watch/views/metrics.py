"""The controller in Prometheus's format. The number of series does not grow with the cluster."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

import numpy as np
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from railwright.watch.views import wording
from railwright.watch.views.rates import MEASURES, highest
from railwright.watch.views.server import Response
from railwright.watch.views.snapshots import Lookout, Snapshot
from railwright.watch.views.status import ClusterStatus, Load
from railwright.watch.views.webhook import Webhook

SMALL_CLUSTER_PORTS, WORST_PORTS, MOST_JOBS = 512, 20, 100
_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class Metrics(Collector):
    def __init__(self, lookout: Lookout, webhook: Webhook | None) -> None:
        self._lookout, self._webhook, self._registry = lookout, webhook, CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    def respond(self, _: Mapping[str, str]) -> Response:
        return Response(generate_latest(self._registry), _CONTENT_TYPE)

    def collect(self) -> Iterator[Metric]:
        snapshot = self._lookout.snapshot()
        yield _gauge("leader", "1 if this controller leads. Only then has it data.", snapshot is not None)
        if self._webhook:
            yield _gauge("webhook_queued_messages", "Messages that wait.", self._webhook.queued)
            sent = CounterMetricFamily("railwright_webhook_messages", "By their end.", labels=["outcome"])
            for outcome, count in self._webhook.outcomes.items():
                sent.add_metric([outcome], count)
            yield sent
        if snapshot:
            yield _gauge(
                "tick_age_seconds", "Since the rules ran.", time.monotonic() - self._lookout.ticked_s
            )
            yield _gauge("tick_interval_seconds", "The option --interval.", self._lookout.timing.interval_s)
            yield from _load(snapshot.status.load)
            yield from _cluster(snapshot.status)
            yield from _alerts(snapshot.status)
            yield from _jobs(snapshot.status)
            yield from _ports(snapshot)


def _load(load: Load) -> Iterator[Metric]:
    yield _gauge("tick_duration_seconds", "Of the last run of the rules.", load.tick_s)
    yield _gauge("backlog_seconds", "How long the oldest batch has been waiting.", load.behind_s)
    yield CounterMetricFamily("railwright_reports", "Taken in this term.", load.reports)
    yield CounterMetricFamily("railwright_refused_reports", "Refused in this term.", load.refused_reports)


def _cluster(status: ClusterStatus) -> Iterator[Metric]:
    yield _gauge("term", "It grows with each new leader.", status.term)
    yield _gauge("simulated", "1 if any counters come from a simulator.", status.is_simulated)
    for name, devices in (("hosts", status.hosts), ("switches", status.switches)):
        alive = sum(device.alive for device in devices)
        yield _gauges(name, "By lease.", "state", [("alive", alive), ("silent", len(devices) - alive)])
    held = [("fenced", len(status.fenced)), ("quarantined", len(status.quarantined))]
    yield _gauges("held_hosts", "Hosts that are kept from jobs.", "state", held)
    if status.congestion:
        yield _gauges("congestion", "1 for the present level.", "level", [(status.congestion.level, 1)])
    if status.rollout:
        phase = [(status.rollout.phase, status.rollout.version)]
        yield _gauges("rollout_version", "Of the last rollout.", "phase", phase)


def _alerts(status: ClusterStatus) -> Iterator[Metric]:
    counts = Counter(alert.severity for alert in status.alerts)
    yield _gauges("alerts", "Open alerts.", "severity", [(s, counts[s]) for s in ("error", "warning")])
    yield _gauge("alerts_left_out", "Alerts that would be open, but for the limit.", status.alerts_left_out)
    # `where` may hold a count that changes at every tick, and each would be a new series.
    each = [(a.id, a.rule, a.severity, wording.shortened(a.subject), a.opened_at) for a in status.alerts]
    yield _gauges("alert_start_time_seconds", "When an open alert opened.", "id rule severity place", each)


def _jobs(status: ClusterStatus) -> Iterator[Metric]:
    """Prometheus keeps the label `job` for itself."""
    jobs = wording.troubled_first(status.jobs)[:MOST_JOBS]
    yield _gauges("jobs", "Jobs that report.", "state", Counter(job.state for job in status.jobs).items())
    yield _gauges("job_ranks", "Ranks of a job.", "job_name", [(job.name, job.ranks) for job in jobs])
    steps = [(job.name, job.steps) for job in jobs]
    yield _gauges("job_steps", "Steps that a job has finished.", "job_name", steps)
    times = [(job.name, job.step_s) for job in jobs if job.step_s]
    yield _gauges("job_step_seconds", "How long a job's steps take.", "job_name", times)
    speeds = [(job.name, job.bandwidth_gbs * 1e9) for job in jobs if job.bandwidth_gbs]
    yield _gauges("job_bandwidth_bytes_per_second", "While it is in collectives.", "job_name", speeds)


def _ports(snapshot: Snapshot) -> Iterator[Metric]:
    rows = snapshot.chart.rows
    sides = {"host": ~rows.on_switch, "switch": rows.on_switch}
    yield _gauges("ports", "Ports with counters.", "side", [(side, on.sum()) for side, on in sides.items()])
    for name, measure in MEASURES.items():
        rates = snapshot.rates[name]
        is_counted = ~np.isnan(rates)
        totals = [(side, np.nansum(rates[on])) for side, on in sides.items() if is_counted[on].any()]
        yield _gauges(f"fabric_{measure.metric}", f"{measure.meaning}, at all ports.", "side", totals)
        shown = (
            np.flatnonzero(is_counted) if len(rates) <= SMALL_CLUSTER_PORTS else highest(rates, WORST_PORTS)
        )
        yield _gauges(
            f"port_{measure.metric}",
            f"{measure.meaning}. Beyond {SMALL_CLUSTER_PORTS} ports, only the highest {WORST_PORTS}.",
            "host port",
            [(rows.hosts[row], rows.ports[row], rates[row]) for row in shown.tolist()],
        )


def _gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(f"railwright_{name}", meaning, float(value))


def _gauges(
    name: str, meaning: str, labels: str, samples: Iterable[tuple[*tuple[str, ...], float]]
) -> Metric:
    family = GaugeMetricFamily(f"railwright_{name}", meaning, labels=labels.split())
    for sample in samples:
        family.add_metric(list(map(wording.one_line, sample[:-1])), float(sample[-1]))
    return family
