"""The course of one rollout. Nothing here waits, or reads a clock."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from pydantic import Field

from railwright.cluster.fields import Record
from railwright.cluster.units import format_speed, plural
from railwright.files.hostlists import compress
from railwright.watch.actions.judging import Rates, busy, choose_canaries, judge, typical_rate
from railwright.watch.actions.versions import Applied, Version

Phase = Literal["none", "baseline", "canary", "all", "trial", "done", "rolled back", "tried"]


class Pace(Record):
    canary: float = Field(0.05, gt=0, le=0.5)
    """The share of the busy hosts that go first."""
    observe_s: float = Field(60.0, ge=0, le=86_400)
    jitter_s: float = Field(10.0, ge=0, le=86_400)
    tolerance: float = Field(0.1, gt=0, lt=1)
    patience_s: float = Field(600.0, gt=0, le=604_800)
    """For traffic to show, and for agents to answer."""
    allow_idle: bool = False


@dataclass(frozen=True)
class Rollout:
    good: Version = field(default_factory=Version)
    number: int = 0
    """Of the latest version, whatever became of it."""
    new: Version = field(default_factory=Version)
    phase: Phase = "none"
    reason: str = ""
    pace: Pace = field(default_factory=Pace)
    canaries: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()
    """Those that must take it in this phase."""
    before: dict[str, float] = field(default_factory=dict)
    result: dict[str, float] = field(default_factory=dict)
    """Of a trial that found traffic."""

    @property
    def is_active(self) -> bool:
        return self.phase in ("baseline", "canary", "all", "trial")


@dataclass(frozen=True)
class Measured:
    rates: Rates
    pauses_per_s: float = 0.0
    drops_per_s: float = 0.0


def ended(rollout: Rollout, phase: Phase, reason: str) -> Rollout:
    good = rollout.new if phase == "done" else rollout.good
    return replace(rollout, good=good, phase=phase, reason=reason, hosts=(), before={})


def waiting_for(rollout: Rollout, live: Mapping[str, Applied]) -> list[str]:
    return [host for host in rollout.hosts if host not in live or live[host].running != rollout.new.id]


def advance(
    rollout: Rollout, live: Mapping[str, Applied], measured: Measured | None, elapsed_s: float, look_s: float
) -> Rollout:
    """The same object if the phase goes on.

    `live` has the answers of the hosts whose leases hold. `measured` is there once all that must take the
    version have run it for `look_s`. `elapsed_s` is the age of the phase.
    """
    pace = rollout.pace
    if trouble := _trouble(rollout, live):
        return ended(rollout, "rolled back", trouble)
    if measured and (rollout.phase != "baseline" or busy(measured.rates) or (pace.allow_idle and live)):
        return _next(rollout, live, measured)
    if elapsed_s <= pace.patience_s + pace.jitter_s + look_s:
        return rollout
    if rollout.phase == "baseline":
        return ended(
            rollout, "rolled back", "The cluster stayed idle, which proves nothing. No host changed."
        )
    late = compress(waiting_for(rollout, live)) or "Some hosts"
    return ended(rollout, "rolled back", f"{late} did not take it in time.")


def _trouble(rollout: Rollout, live: Mapping[str, Applied]) -> str:
    if silent := [host for host in rollout.hosts if host not in live]:
        return f"{compress(silent)} fell silent."
    if failed := [host for host in rollout.hosts if live[host].failed == rollout.new.id]:
        return f"{plural(len(failed), 'host')} could not apply it. {failed[0]} said: {live[failed[0]].error}"
    has_landed = rollout.hosts and not waiting_for(rollout, live)
    if has_landed and rollout.new.knobs and not any(live[host].nics for host in rollout.hosts):
        return "None of the hosts has a NIC with these knobs."
    return ""


def _next(rollout: Rollout, live: Mapping[str, Applied], measured: Measured) -> Rollout:
    rates, pace = measured.rates, rollout.pace
    if rollout.phase == "trial":
        if not (rate := typical_rate(rollout.before, rates)):
            return ended(rollout, "tried", "The cluster was idle, which proves nothing.")
        result = {
            "bytes_per_s": rate,
            "pauses_per_s": measured.pauses_per_s,
            "drops_per_s": measured.drops_per_s,
        }
        return replace(ended(rollout, "tried", f"A busy host sent {format_speed(rate)}."), result=result)
    if rollout.phase == "baseline":
        canaries = tuple(sorted(choose_canaries(rollout.new.id, live, rates, pace.canary)))
        before = {host: float(f"{rates[host]:.4g}") for host in busy(rates)}
        reason = f"{compress(canaries)} first, of {plural(len(live), 'host')}."
        return replace(
            rollout, phase="canary", reason=reason, canaries=canaries, hosts=canaries, before=before
        )
    if rollout.before:
        verdict = judge(rollout.before, rates, rollout.hosts, pace.tolerance)
        if not verdict.is_good:
            return ended(rollout, "rolled back", verdict.reason)
        reason = verdict.reason
    else:
        reason = "It was applied, but not judged: the cluster was idle."
    if rollout.phase == "canary":
        return replace(rollout, phase="all", reason=reason, hosts=tuple(live))
    return ended(rollout, "done", reason)
