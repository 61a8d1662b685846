"""From signs to alerts: one for each cause, with the symptoms that it explains."""

import secrets
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from railwright.doctor.case import grouped
from railwright.doctor.rule import Symptom
from railwright.facts.findings import Finding, Quote
from railwright.watch.monitor.cables import End
from railwright.watch.monitor.signs import Layer, Sign
from railwright.watch.options import Timing

MAX_OPEN, _MOST_QUOTES, _MOST_HOSTS = 500, 6, 1000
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


class Alerts:
    def __init__(self, timing: Timing, is_switch: Callable[[str], bool]) -> None:
        self.left_out = 0
        """Subjects that would have an alert if fewer were open."""
        self._timing, self._is_switch = timing, is_switch
        self._episodes: dict[str, _Episode] = {}
        self._ticks_seen: dict[str, int] = {}
        self._cleared: dict[str, _Episode] = {}

    @property
    def open(self) -> list[Alert]:
        """Errors first, and then the oldest."""
        alerts = (episode.alert for episode in self._episodes.values())
        return sorted(alerts, key=lambda alert: (alert.severity != "error", alert.opened_at, alert.where))

    def restore(self, alerts: Iterable[Alert], now_s: float) -> None:
        # The agents need a lease to find the new leader, and its rules a window to fill.
        seen_s = now_s + self._timing.lease_s + self._timing.window_s
        for alert in alerts:
            self._episodes[alert.subject] = _Episode(alert, seen_s, effects={e.rule: e for e in alert.chain})

    def set_bundle(self, alert: Alert, bundle: str) -> Alert:
        episode = self._episodes[alert.subject]
        episode.alert = replace(episode.alert, bundle=bundle)
        return episode.alert

    def update(
        self, signs: Sequence[Sign], job_hosts: Mapping[str, frozenset[str]], now_s: float, wall_s: float
    ) -> list[Change]:
        by_subject, changes = self._traced(signs, job_hosts), []
        self._ticks_seen = {subject: self._ticks_seen.get(subject, 0) + 1 for subject in by_subject}
        self.left_out = 0
        for subject, own in by_subject.items():
            lead = min(own, key=_precedence)
            is_due = self._ticks_seen[subject] >= _ticks_needed(lead)
            if subject not in self._episodes and is_due and len(self._episodes) >= MAX_OPEN:
                self.left_out += 1
            elif subject in self._episodes or is_due:
                changes += self._renew(subject, own, job_hosts, now_s, wall_s)

        explained = {
            sign.subject for subject, own in by_subject.items() if subject in self._episodes for sign in own
        }
        for subject, episode in list(self._episodes.items()):
            # Its signs may all have gone over to an alert that explains them.
            is_absorbed = subject in explained and subject not in by_subject
            if is_absorbed or now_s - episode.seen_s > self._timing.window_s / 2 * 2**episode.doublings:
                self._cleared[subject] = replace(self._episodes.pop(subject), seen_s=now_s)
                changes.append(Change("cleared", episode.alert))
        oldest_s = now_s - _RELAPSE_WINDOWS * self._timing.window_s
        self._cleared = {subject: past for subject, past in self._cleared.items() if past.seen_s > oldest_s}
        return changes

    def _traced(
        self, signs: Sequence[Sign], job_hosts: Mapping[str, frozenset[str]]
    ) -> dict[str, list[Sign]]:
        """By subject, with each symptom moved to the cause that best explains it."""
        causes = sorted((sign for sign in signs if not sign.symptom), key=_precedence)
        # A symptom may outlast its cause by a few ticks. It must not open an alert of its own then.
        lingering = [
            episode.lead for episode in self._episodes.values() if episode.lead and not episode.lead.symptom
        ]
        by_subject = grouped(
            (sign for sign in causes if sign.hit.severity != "suspect"), lambda sign: sign.subject
        )
        candidates: dict[Symptom, list[Sign]] = {}
        for cause in (*sorted(causes, key=lambda sign: sign.hit.severity == "suspect"), *lingering):
            for symptom in cause.rule.explains:
                candidates.setdefault(symptom, []).append(cause)
        present = set(map(id, causes))
        for sign in signs:
            if not sign.symptom:
                continue
            fitting = (c for c in candidates.get(sign.symptom, ()) if self._reaches(c, sign, job_hosts))
            found = next(fitting, None)
            # Packets are more likely lost by a bad link than by a host that has a fault of its own.
            if found and found.layer == Layer.HOST and not sign.job:
                found = next((cause for cause in fitting if cause.layer != Layer.HOST), found)
            if found is None:
                by_subject.setdefault(sign.subject, []).append(sign)
            elif id(found) in present:
                by_subject.setdefault(found.subject, [found]).append(sign)
        return by_subject

    def _reaches(self, cause: Sign, symptom: Sign, job_hosts: Mapping[str, frozenset[str]]) -> bool:
        if not symptom.job:  # packets that are lost anywhere are sent again by any host
            return cause.layer != Layer.HOST or cause.hit.severity == "error"
        return self._hits(cause, job_hosts.get(symptom.job, frozenset()), is_suffering=True)

    def _hits(self, cause: Sign, hosts: frozenset[str], *, is_suffering: bool) -> bool:
        """Which jobs cross a cable between switches is not known, so those count that show a symptom."""
        is_in_fabric = all(map(self._is_switch, cause.hosts)) or cause.layer == Layer.PAUSES
        return not hosts.isdisjoint(cause.hosts) or (is_suffering and is_in_fabric)

    def _renew(
        self,
        subject: str,
        signs: list[Sign],
        job_hosts: Mapping[str, frozenset[str]],
        now_s: float,
        wall_s: float,
    ) -> list[Change]:
        episode, lead = self._episodes.get(subject), min(signs, key=_precedence)
        # Once the deepest cause is known it stays, although its own sign may come and go.
        if episode and episode.lead and _precedence(episode.lead) < _precedence(lead):
            lead = episode.lead
        effects = episode.effects if episode else {}
        for same in grouped(signs, lambda sign: sign.rule.name).values():
            first = same[0]
            places = list(dict.fromkeys(place for sign in same for place in sign.hit.places))
            where = ", ".join(places[:2]) + (f" and {len(places) - 2:,} more" if len(places) > 2 else "")
            effects[first.rule.name] = Effect(
                first.layer.name.lower(), first.rule.name, where, first.hit.summary
            )
        jobs = {sign.job for sign in signs if sign.job} | set(episode.alert.jobs if episode else ())
        jobs |= {
            job
            for job, hosts in job_hosts.items()
            if not lead.job and self._hits(lead, hosts, is_suffering=False)
        }
        is_error = any(sign.hit.severity == "error" for sign in signs) or bool(
            episode and episode.alert.severity == "error"
        )
        quotes = dict.fromkeys(Quote(*fact.at[:3]) for sign in (lead, *signs) for fact in sign.hit.facts[:1])
        alert = Alert(
            rule=lead.rule.name,
            severity="error" if is_error else "warning",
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
            reporters=lead.reporters[:_MOST_HOSTS],
            is_about_job=bool(lead.job),
            ends=lead.ends,
        )
        if episode is None:
            past = self._cleared.get(subject)
            doublings = min(past.doublings + 1, _MOST_DOUBLINGS) if past else 0
            self._episodes[subject] = _Episode(alert, now_s, doublings, lead, effects)
            return [Change("opened", alert, signs)]
        before, episode.alert, episode.seen_s, episode.lead = episode.alert, alert, now_s, lead
        return [] if _gist(before) == _gist(alert) else [Change("changed", alert, signs)]


def _precedence(sign: Sign) -> tuple[bool, int, int]:
    return bool(sign.symptom), sign.layer, -sign.rule.weight


def _ticks_needed(lead: Sign) -> int:
    if lead.symptom:
        return _SYMPTOM_TICKS
    # A lease has been waited out already.
    return 1 if lead.rule.name == "host.silent" else _CAUSE_TICKS


def _gist(alert: Alert) -> object:
    """What is news when it changes. Counts change all the time."""
    return alert.rule, alert.severity, alert.hosts, alert.jobs, [effect.rule for effect in alert.chain]
