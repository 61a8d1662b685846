"""The pace of a job: its own step, and its waits for other zones and sub-clusters."""

from dataclasses import dataclass

from railwright import progress
from railwright.cluster.job import VALUE_BYTES, Sync
from railwright.cluster.loading import load_cluster
from railwright.cluster.units import format_time
from railwright.fabric.build import build_fabric
from railwright.workloads import shapes
from railwright.workloads.hardware import peaks
from railwright.workloads.training.bridge import bridge_s
from railwright.workloads.training.constants import fitted_constants
from railwright.workloads.training.notes import assumptions
from railwright.workloads.training.run import Run, lay_out
from railwright.workloads.training.step import Step, time_step
from railwright.workloads.training.traffic import Traffic


@dataclass(frozen=True)
class SubCluster:
    name: str
    ranks: int
    global_batch: int
    step_s: float
    """On its own."""
    balanced_batch: int
    """About the share of all sequences at which none would wait for another."""


@dataclass(frozen=True)
class Paced:
    """A step, with the waits for other zones and sub-clusters."""

    traffic: Traffic
    step: Step
    spent_s: dict[str, float]
    sub_clusters: tuple[SubCluster, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def step_s(self) -> float:
        return sum(self.spent_s.values())


def pace(run: Run) -> Paced:
    progress.report("Timing a training step")
    traffic, sync = Traffic(run), run.job.sync
    step = time_step(traffic, fitted_constants())
    spent_s = dict(step.spent_s)
    sync_s = sum(exchange.call.time_s for exchange in traffic.apart)
    if sync.compression > 1 and (len(run.grid) > 1 or sync.partners):
        # Encoding with error feedback, and decoding, pass over a rank's slice about eight times.
        speed = peaks(run.fabric.cluster, run.job.precision, "job").memory_bytes_per_s
        spent_s["sync"] += 8 * traffic.slice_bytes / speed / sync.local_steps
    if not sync.partners:
        spent_s["sync"] += _wait_s(sync, sum(spent_s.values()), sync_s)
        return Paced(traffic, step, spent_s)

    partners = [pace(_partner(run, i)) for i in range(len(sync.partners))]
    runs, times_s = (
        [run, *(p.traffic.run for p in partners)],
        [sum(spent_s.values()), *(p.step_s for p in partners)],
    )
    size_bytes = (
        shapes.parameters(run.job.model)
        * max(VALUE_BYTES[each.job.gradients.precision] for each in runs)
        / sync.compression
    )
    leg, leg_s = max(bridge_s(runs, sync.bridge, size_bytes).items(), key=lambda item: item[1])
    spent_s["stragglers"] += max(times_s) - times_s[0]
    spent_s["sync"] += _wait_s(sync, max(times_s), sync_s + leg_s)
    notes = [f"One exchange over the bridge takes {format_time(leg_s)}, limited by the {leg}."]
    if (fewest := min(len(each.nodes) for each in runs)) < sync.bridge.hosts:
        notes.append(
            f"The bridge has {fewest} hosts on each side, since the smallest sub-cluster has no more."
        )
    for partner in partners:
        name = partner.traffic.run.fabric.cluster.name
        notes += [
            f"{name}: {line}" for line in assumptions(partner.traffic) if line not in assumptions(traffic)
        ]
    return Paced(traffic, step, spent_s, _sub_clusters(runs, times_s), tuple(notes))


def _wait_s(sync: Sync, step_s: float, sync_s: float) -> float:
    """Per step. Stale steps hide a synchronisation, but the links must still finish one in each period."""
    working_s = sync.local_steps * step_s
    period_s = max(working_s + max(0, sync_s - sync.staleness * step_s), sync_s)
    return (period_s - working_s) / sync.local_steps


def _partner(run: Run, i: int) -> Run:
    cluster = load_cluster(run.job.sync.partners[i])
    if cluster.job and cluster.job.sync.partners:
        raise cluster.error(
            "job.sync.partners", "a partner cannot have partners", "List them all in one file."
        )
    partner = lay_out(build_fabric(cluster), run.seed)
    ours, theirs = ((shapes.parameters(job.model), job.seq_len) for job in (run.job, partner.job))
    if ours != theirs:
        remedy = f"Give it the model and seq_len of {run.fabric.cluster.name}."
        raise cluster.error("job.model", "a partner must train the same model", remedy)
    return partner


def _sub_clusters(runs: list[Run], times_s: list[float]) -> tuple[SubCluster, ...]:
    rates = [run.split.global_batch / time_s for run, time_s in zip(runs, times_s, strict=True)]
    even_s, found = sum(run.split.global_batch for run in runs) / sum(rates), []
    for run, time_s, rate in zip(runs, times_s, rates, strict=True):
        s, unit = run.split, run.split.dp * run.split.micro_batch
        balanced = max(1, round(rate * even_s / unit)) * unit
        found.append(
            SubCluster(run.fabric.cluster.name or "cluster", s.ranks, s.global_batch, time_s, balanced)
        )
    return tuple(found)
