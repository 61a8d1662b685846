"""From signs to alerts: one for each cause, with the symptoms that it explains."""

import secrets
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import Literal

from railwright.cluster.units import format_period
from railwright.doctor.case import grouped
from railwright.facts.findings import Finding, Quote
from railwright.watch.monitor.cables import End
from railwright.watch.monitor.hosts import Hosts
from railwright.watch.monitor.signs import MAX_OPEN, Layer, Sign, precedence
from railwright.watch.monitor.tracing import Tracer
from railwright.watch.options import Timing

_MOST_QUOTES, _MOST_HOSTS = 6, 1000
# A cause opens an alert at its second tick. A symptom waits longer, for its cause to show.
_CAUSE_TICKS, _SYMPTOM_TICKS = 2, 5
# One that returns within this many windows stays twice as long the next time, up to a limit.
_RELAPSE_WINDOWS, _MOST_DOUBLINGS = 30, 4


@dataclass(frozen=True)
class Effect:
    layer: str
    rule: str
    where: str
    summary: str


@dataclass(frozen=True)
class Alert(Finding):
    id: str
    subject: str
    hosts: tuple[str, ...]
    jobs: tuple[str, ...]
    chain: tuple[Effect, ...]
    """From the cause up through the layers."""
    opened_at: float
    """Seconds since 1970."""
    bundle: str = ""
    """The file of its evidence, on the controller that opened it."""
    reporters: tuple[str, ...] = ()
    """The hosts whose own reports are the evidence of its lead. For a silent host, that host."""
    is_about_job: bool = False
    """Its lead rests on what a job says, which any user can make up."""
    ends: tuple[End, ...] = ()
    """Of its cable, with the one that reported the fault first."""


@dataclass(frozen=True)
class Change:
    kind: Literal["opened", "changed", "cleared"]
    alert: Alert
    signs: Sequence[Sign] = ()


@dataclass
class _Episode:
    alert: Alert
    seen_s: float
    doublings: int = 0
    lead: Sign | None = None
    """None if an earlier leader opened it, and it has not shown since."""
    effects: dict[str, Effect] = field(default_factory=dict)
    shown_s: dict[str, float] = field(default_factory=dict)
    """When the rule of each effect last showed."""
    errors: set[str] = field(default_factory=set)
    """Those of the rules that have been errors."""

    def drop_effects(self, oldest_s: float) -> None:
        for rule in [rule for rule, shown_s in self.shown_s.items() if shown_s < oldest_s]:
            del self.shown_s[rule], self.effects[rule]
            self.errors.discard(rule)
        if self.lead and self.lead.rule.name not in self.effects:
            self.lead = None


class Alerts:
    def __init__(self, timing: Timing, hosts: Hosts) -> None:
        self.left_out = 0
        """Subjects that would have an alert if fewer were open."""
        self._timing, self._hosts = timing, hosts
        self._tracer = Tracer(timing, hosts.is_switch)
        self._episodes: dict[str, _Episode] = {}
        self._ticks_seen: dict[str, int] = {}
        self._cleared: dict[str, _Episode] = {}

    @property
    def open(self) -> list[Alert]:
        """Errors first, and then the oldest."""
        alerts = (episode.alert for episode in self._episodes.values())
        return sorted(alerts, key=lambda alert: (alert.severity != "error", alert.opened_at, alert.where))

    @property
    def ends(self) -> set[End]:
        """Of the open ones."""
        return {end for episode in self._episodes.values() for end in episode.alert.ends}

    def restore(self, alerts: Iterable[Alert], now_s: float) -> None:
        # The agents need a lease to find the new leader, and its rules a window to fill.
        seen_s = now_s + self._timing.lease_s + self._timing.window_s
        for alert in alerts:
            effects = {effect.rule: effect for effect in alert.chain}
            errors = {alert.rule} if alert.severity == "error" else set()
            shown_s = dict.fromkeys(effects, seen_s)
            self._episodes[alert.subject] = _Episode(alert, seen_s, 0, None, effects, shown_s, errors)
            self._tracer.restore(alert.subject, effects, alert.jobs, seen_s)
            self._hosts.recall(alert.ends, were_up="network.port-down" in effects)

    def set_bundle(self, alert: Alert, bundle: str) -> Alert:
        episode = self._episodes[alert.subject]
        episode.alert = replace(episode.alert, bundle=bundle)
        return episode.alert

    def update(
        self,
        signs: Sequence[Sign],
        job_hosts: Mapping[str, frozenset[str]],
        now_s: float,
        wall_s: float,
        cut: Set[str],
    ) -> list[Change]:
        """`cut` are subjects that are at fault, but for which there was no time to make signs."""
        lingering = [e.lead for e in self._episodes.values() if e.lead and not e.lead.symptom]
        by_subject, changes = self._tracer.trace(signs, lingering, job_hosts, now_s), []
        self._ticks_seen = {subject: self._ticks_seen.get(subject, 0) + 1 for subject in by_subject}
        waiting = set(cut)
        for subject, own in by_subject.items():
            lead = min(own, key=precedence)
            is_due = self._ticks_seen[subject] >= _ticks_needed(lead)
            if subject not in self._episodes and is_due and len(self._episodes) >= MAX_OPEN:
                waiting.add(subject)
            elif subject in self._episodes or is_due:
                changes += self._renew(subject, own, job_hosts, now_s, wall_s)
        if len(self._episodes) < MAX_OPEN:  # those that have signs are about to open
            waiting.difference_update(by_subject)
        waiting.difference_update(self._episodes)
        self.left_out = len(waiting)

        explained = {
            sign.subject for subject, own in by_subject.items() if subject in self._episodes for sign in own
        }
        for subject, episode in list(self._episodes.items()):
            # Its signs may all have gone over to an alert that explains them.
            is_absorbed = subject in explained and subject not in by_subject
            if is_absorbed or now_s - episode.seen_s > self._hold_s(episode):
                self._cleared[subject] = replace(self._episodes.pop(subject), seen_s=now_s)
                changes.append(Change("cleared", episode.alert))
        oldest_s = now_s - _RELAPSE_WINDOWS * self._timing.window_s
        self._cleared = {subject: past for subject, past in self._cleared.items() if past.seen_s > oldest_s}
        return changes

    def _hold_s(self, episode: _Episode) -> float:
        return self._timing.window_s / 2 * (1 << episode.doublings)

    def _renew(
        self,
        subject: str,
        signs: list[Sign],
        job_hosts: Mapping[str, frozenset[str]],
        now_s: float,
        wall_s: float,
    ) -> list[Change]:
        episode, lead = self._episodes.get(subject), min(signs, key=precedence)
        if episode:
            episode.drop_effects(now_s - max(self._timing.memory_s, self._hold_s(episode)))
        # The deepest cause stays for a while, since its own sign may come and go.
        if episode and episode.lead and precedence(episode.lead) < precedence(lead):
            lead = episode.lead
        effects, shown_s, errors = (
            (episode.effects, episode.shown_s, episode.errors) if episode else ({}, {}, set())
        )
        shown_s |= {sign.rule.name: now_s for sign in signs}
        errors |= {sign.rule.name for sign in signs if sign.hit.severity == "error"}
        for same in grouped(signs, lambda sign: sign.rule.name).values():
            first = same[0]
            places = list(dict.fromkeys(place for sign in same for place in sign.hit.places))
            where = ", ".join(places[:2]) + (f" and {len(places) - 2:,} more" if len(places) > 2 else "")
            effects[first.rule.name] = Effect(
                first.layer.name.lower(), first.rule.name, where, first.hit.summary
            )
        jobs = {sign.job for sign in signs if sign.job} | set(episode.alert.jobs if episode else ())
        jobs |= {job for job, hosts in job_hosts.items() if not (lead.job or hosts.isdisjoint(lead.hosts))}
        reporters = {name for s in (lead, *signs) if s.rule.name == lead.rule.name for name in s.reporters}
        # The two ends of a cable may see its fault by turns.
        if episode and episode.alert.rule == lead.rule.name and not lead.symptom:
            reporters |= set(episode.alert.reporters) & {host for host, _ in lead.ends}
        quotes = dict.fromkeys(Quote(*fact.at[:3]) for sign in (lead, *signs) for fact in sign.hit.facts[:1])
        alert = Alert(
            rule=lead.rule.name,
            severity="error" if errors else "warning",
            where=effects[lead.rule.name].where,
            summary=lead.hit.summary,
            evidence=tuple(quotes)[:_MOST_QUOTES],
            fix=lead.hit.fix,
            settle=lead.hit.settle,
            places=lead.hit.places,
            source=lead.rule.source,
            id=episode.alert.id if episode else secrets.token_hex(6),
            subject=subject,
            hosts=lead.hosts[:_MOST_HOSTS],
            jobs=tuple(sorted(jobs)),
            chain=tuple(sorted(effects.values(), key=lambda effect: Layer[effect.layer.upper()])),
            opened_at=episode.alert.opened_at if episode else wall_s,
            bundle=episode.alert.bundle if episode else "",
            reporters=tuple(sorted(reporters))[:_MOST_HOSTS],
            is_about_job=bool(lead.job),
            ends=lead.ends,
        )
        if episode is None:
            past = self._cleared.get(subject)
            doublings = min(past.doublings + 1, _MOST_DOUBLINGS) if past else 0
            self._episodes[subject] = _Episode(alert, now_s, doublings, lead, effects, shown_s, errors)
            return [Change("opened", alert, signs)]
        before, episode.alert, episode.seen_s, episode.lead = episode.alert, alert, now_s, lead
        return [] if _gist(before) == _gist(alert) else [Change("changed", alert, signs)]


def lasted(opened_at: float, wall_s: float) -> str:
    """For an alert that has cleared, whose summary is no longer true."""
    return f"It lasted {format_period(max(1, round(wall_s - opened_at)))}."


def _ticks_needed(lead: Sign) -> int:
    if lead.symptom:
        return _SYMPTOM_TICKS
    # A lease has been waited out already.
    return 1 if lead.rule.name == "host.silent" else _CAUSE_TICKS


def _gist(alert: Alert) -> object:
    """What is news when it changes. Counts change all the time."""
    rules = [effect.rule for effect in alert.chain]
    # Only a cable has two ends, and which of them is worse is no news.
    cable = (set(alert.ends), alert.reporters) if len(alert.ends) == 2 else None
    return alert.rule, alert.severity, set(alert.hosts), alert.jobs, rules, cable
