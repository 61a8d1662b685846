"""Which cause, if any, explains each symptom."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence

from railwright.doctor.case import grouped
from railwright.doctor.rule import Symptom
from railwright.watch.monitor.signs import Layer, Sign, precedence
from railwright.watch.options import Timing

JobHosts = Mapping[str, frozenset[str]]


class Tracer:
    def __init__(self, timing: Timing, is_switch: Callable[[str], bool]) -> None:
        self._timing, self._is_switch = timing, is_switch
        self._shown_s: dict[tuple[str, str], tuple[float, float]] = {}
        """By subject and rule, when it began and when it last showed."""
        self._joined_s: dict[tuple[str, str, str], float] = {}
        """By a symptom's job and rule and its cause's subject, when it last joined that."""

    def restore(self, subject: str, rules: Iterable[str], jobs: Sequence[str], seen_s: float) -> None:
        for rule in rules:
            self._shown_s[subject, rule] = math.nan, seen_s  # which is near no other time
            self._joined_s |= {(job, rule, subject): seen_s for job in ("", *jobs)}

    def trace(
        self, signs: Sequence[Sign], lingering: Sequence[Sign], job_hosts: JobHosts, now_s: float
    ) -> dict[str, list[Sign]]:
        """By subject, with each symptom moved to the cause that best explains it.

        A symptom may outlast its cause by a few ticks. Those of a `lingering` cause are left out.
        """
        self._note(signs, now_s)
        causes = sorted((sign for sign in signs if not sign.symptom), key=precedence)
        by_subject = grouped(
            (sign for sign in causes if sign.hit.severity != "suspect"), lambda sign: sign.subject
        )
        candidates: dict[Symptom, list[Sign]] = {}
        for cause in (*sorted(causes, key=lambda sign: sign.hit.severity == "suspect"), *lingering):
            for symptom in cause.rule.explains:
                candidates.setdefault(symptom, []).append(cause)
        present, circles = set(map(id, causes)), _Circles(job_hosts)
        for sign in signs:
            if not sign.symptom:
                continue
            able = candidates.get(sign.symptom, [])
            found = next((c for c in able if id(c) in present and self._has_joined(sign, c)), None)
            if found is None:
                fitting = (c for c in able if self._has_joined(sign, c) or self._reaches(c, sign, circles))
                found = next(fitting, None)
                # Packets are more likely lost by a bad link than by a host that has a fault of its own.
                if found and found.layer == Layer.HOST and not sign.job:
                    found = next((cause for cause in fitting if cause.layer != Layer.HOST), found)
            if found is None:
                by_subject.setdefault(sign.subject, []).append(sign)
            elif id(found) in present:
                by_subject.setdefault(found.subject, [found]).append(sign)
                self._joined_s[sign.job, sign.rule.name, found.subject] = now_s
        return by_subject

    def _note(self, signs: Sequence[Sign], now_s: float) -> None:
        oldest_s = now_s - self._timing.memory_s
        self._joined_s = {key: last_s for key, last_s in self._joined_s.items() if last_s >= oldest_s}
        self._shown_s = {key: span for key, span in self._shown_s.items() if span[1] >= oldest_s}
        for sign in signs:
            key = sign.subject, sign.rule.name
            self._shown_s[key] = self._shown_s.get(key, (now_s,))[0], now_s

    def _has_joined(self, symptom: Sign, cause: Sign) -> bool:
        return (symptom.job, symptom.rule.name, cause.subject) in self._joined_s

    def _reaches(self, cause: Sign, symptom: Sign, circles: "_Circles") -> bool:
        timing = self._timing
        near_s = timing.memory_s + timing.lease_s
        if symptom.job:
            if not circles.job_hosts.get(symptom.job, frozenset()).isdisjoint(cause.hosts):
                return True
            # Which jobs cross a cable between switches is not known, so those count that suffer with it.
            is_in_fabric = all(map(self._is_switch, cause.hosts)) or cause.layer == Layer.PAUSES
            return is_in_fabric and self._apart_s(cause, symptom) <= near_s + timing.hang_s
        if cause.layer == Layer.HOST and cause.hit.severity != "error":
            return False
        return self._apart_s(cause, symptom) <= near_s or circles.meet(cause, symptom)

    def _apart_s(self, cause: Sign, symptom: Sign) -> float:
        began_s = self._shown_s.get((cause.subject, cause.rule.name), (math.nan,))[0]
        return abs(began_s - self._shown_s[symptom.subject, symptom.rule.name][0])


class _Circles:
    """The hosts and jobs of one tick's signs, found only when they are needed."""

    def __init__(self, job_hosts: JobHosts) -> None:
        self.job_hosts = job_hosts
        self._jobs_on: dict[str, list[str]] = {}
        self._of_sign: dict[int, set[tuple[str, str]]] = {}

    def meet(self, one: Sign, other: Sign) -> bool:
        return not self._of(one).isdisjoint(self._of(other))

    def _of(self, sign: Sign) -> set[tuple[str, str]]:
        if not self._of_sign:
            for job, hosts in self.job_hosts.items():
                for host in hosts:
                    self._jobs_on.setdefault(host, []).append(job)
        if id(sign) not in self._of_sign:
            jobs = {("job", job) for host in sign.hosts for job in self._jobs_on.get(host, ())}
            self._of_sign[id(sign)] = jobs | {("host", host) for host in sign.hosts}
        return self._of_sign[id(sign)]
