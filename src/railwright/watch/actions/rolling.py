"""The leader's side of rollouts and trials: it measures, stores each step, and then tells the hosts."""

import secrets
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from pydantic import Field

from railwright.cluster.congestion import Dcqcn
from railwright.cluster.fields import Record
from railwright.errors import bad_input
from railwright.watch.actions.arguments import answer_of, checked
from railwright.watch.actions.judging import busy, place
from railwright.watch.actions.ledger import Entry, Ledger
from railwright.watch.actions.rollout import Measured, Pace, Rollout, advance, ended, waiting_for
from railwright.watch.actions.versions import Applied, Files, Version, knobs_in
from railwright.watch.leader import Json, Leader, Part, Verb
from railwright.watch.monitor.alerts import Change
from railwright.watch.monitor.monitor import Monitor

TOPIC = "settings"
# An unconfirmed version outlasts a change of leader, but not a long absence.
_KEEP_LEASES = 4
# Of versions in notices at one time, since a relay gets all of its hosts' notices in one message.
_BYTES_IN_FLIGHT = 1 << 20
_NOTHING_SAID = Applied()


class _Trial(Record):
    knobs: Dcqcn = Dcqcn()
    observe_s: float = Field(10.0, ge=0, le=3600)


class _Change(Pace):
    knobs: Dcqcn = Dcqcn()
    files: Files = Field(default_factory=dict)
    """A job's files replace all that it had."""
    reset: bool = False
    """Begin from no knobs and no files, in place of the last good version."""
    replace: bool = False
    reason: str = Field("An operator asked for it.", max_length=500)


class Rolling(Part):
    def __init__(self, leader: Leader, ledger: Ledger) -> None:
        self._leader, self._ledger, self._timing = leader, ledger, leader.options.timing
        self._told: dict[str, object] = {}
        self._now_s = time.monotonic()
        """Of the last tick."""
        self._begin(ledger.read("rollout", Rollout()), self._now_s)
        # The agents must find a new leader before it can measure anything.
        self._ready_s = self._began_s + (self._timing.lease_s if self.rollout.is_active else 0)
        self._tell(self._live(), self._began_s)

    def _begin(self, rollout: Rollout, now_s: float) -> None:
        self.rollout, self._began_s = rollout, now_s
        self._sent = {each.id: each.model_dump() for each in (rollout.good, rollout.new)}
        self._bytes = {each.id: len(each.model_dump_json()) for each in (rollout.good, rollout.new)}
        self._measure_anew(now_s)

    def _measure_anew(self, now_s: float) -> None:
        self._steady_s, self._samples = now_s, 0
        self._sums: dict[str, float] = {}
        self._counts, self._pauses, self._drops = Counter[str](), 0.0, 0.0

    async def tick(self, changes: Sequence[Change], now_s: float) -> None:
        self._now_s = now_s
        if not self.rollout.number:
            return
        live, rollout = self._live(), self.rollout
        if rollout.is_active and now_s >= self._ready_s:
            look_s = self._timing.window_s + rollout.pace.observe_s
            after = advance(rollout, live, self._measured(live, now_s), now_s - self._began_s, look_s)
            if after is not rollout:
                action = "tried" if after.phase == "tried" else f"rollout {after.phase}"
                await self._change(after, [Entry(action, _name(after), after.reason)])
        self._tell(live, now_s)

    def verbs(self) -> Mapping[str, Verb]:
        acts = {"rollout": self._start, "trial": self._try, "abort": self._abort}
        return acts | {"progress": self._progress, "settings": self._settings}

    def status(self) -> Json:
        rollout = self.rollout
        if not rollout.number:
            return {"rollout": None}
        return {
            "rollout": {
                "version": rollout.number,
                "phase": rollout.phase,
                "is_active": rollout.is_active,
                "reason": rollout.reason,
                "knobs": rollout.new.knobs,
                "files": {job: sorted(files) for job, files in rollout.new.files.items()},
                "canaries": rollout.canaries,
                "good_version": int(rollout.good.id.partition("-")[0] or 0),
                "result": rollout.result,
            }
        }

    async def _progress(self, _: Json) -> Json:
        return self.status()

    async def _settings(self, _: Json) -> Json:
        """With the knobs that most hosts have now, and the hosts that cannot apply what they should."""
        live = self._live()
        knobs = Counter(tuple(sorted(said.knobs.items())) for said in live.values() if said.knobs)
        failing = {host: said.error for host, said in live.items() if said.failed is not None}
        return self.status() | {
            "knobs": dict(knobs.most_common(1)[0][0]) if knobs else {},
            "hosts": len(live),
            "hosts_on_good": sum(said.running == self.rollout.good.id for said in live.values()),
            "failing": dict(list(failing.items())[:100]),
            "is_simulated": self._leader.monitor.is_simulated,
        }

    async def _start(self, arguments: Json) -> Json:
        asked = checked(_Change, arguments)
        if not (knobs_in(asked.knobs) or asked.files or asked.reset):
            raise bad_input("there is nothing to roll out", remedy="Give knobs, or files for a job.")
        base = Version() if asked.reset else self.rollout.good
        pace = Pace(**{name: getattr(asked, name) for name in Pace.model_fields})
        entries = []
        if self.rollout.is_active and asked.replace:
            entries.append(
                Entry("rollout rolled back", _name(self.rollout), "Another replaces it.", "operator")
            )
        else:
            self._require_idle()
        new = self._following(base, knobs_in(asked.knobs), asked.files, pace)
        new = replace(new, phase="baseline", reason="It waits for traffic to compare with.")
        await self._change(new, [*entries, Entry("rollout", _name(new), asked.reason, "operator")])
        return self.status()

    async def _try(self, arguments: Json) -> Json:
        """On all hosts at once. It ends by itself as soon as it is measured, whoever waits for the result."""
        asked, live = checked(_Trial, arguments), self._live()
        self._require_idle()
        pace = Pace(observe_s=asked.observe_s, jitter_s=0, patience_s=_KEEP_LEASES * self._timing.lease_s)
        new = self._following(self.rollout.good, knobs_in(asked.knobs), {}, pace)
        rates = sample(self._leader.monitor).rates
        reason = ", ".join(f"{name} {value}" for name, value in new.new.knobs.items())
        before = {host: round(rates[host], -6) for host in busy(rates)}
        new = replace(new, phase="trial", reason=reason, hosts=tuple(live), before=before)
        await self._change(new, [Entry("trial", _name(new), reason, "operator")])
        return self.status()

    async def _abort(self, _: Json) -> Json:
        if not self.rollout.is_active:
            raise bad_input("no rollout is under way")
        after = ended(self.rollout, "rolled back", "An operator stopped it.")
        await self._change(after, [Entry("rollout rolled back", _name(after), after.reason, "operator")])
        return self.status()

    def _require_idle(self) -> None:
        if self.rollout.is_active:
            remedy = "Wait for it, or end it with `railwright rollout --abort`."
            raise bad_input(f"{_name(self.rollout)} is under way", remedy=remedy)

    def _following(self, base: Version, knobs: dict[str, int], files: Files, pace: Pace) -> Rollout:
        number = self.rollout.number + 1
        kept = {job: own for job, own in (base.files | files).items() if own}
        whole = {"id": f"{number}-{secrets.token_hex(4)}", "knobs": base.knobs | knobs, "files": kept}
        return Rollout(self.rollout.good, number, checked(Version, whole), pace=pace)

    async def _change(self, rollout: Rollout, entries: Sequence[Entry]) -> None:
        await self._ledger.write({"rollout": rollout}, entries)
        self._begin(rollout, self._now_s)
        self._tell(self._live(), self._now_s)

    def _live(self) -> dict[str, Applied]:
        return {
            name: answer_of(host, TOPIC, Applied) or _NOTHING_SAID
            for name, host in self._leader.monitor.hosts.by_name.items()
            if host.is_alive and not host.is_switch
        }

    def _measured(self, live: Mapping[str, Applied], now_s: float) -> Measured | None:
        rollout, good = self.rollout, self.rollout.good.id
        is_settling = rollout.phase == "baseline" and any(
            said.running not in (good, None) and said.failed is None for said in live.values()
        )
        if is_settling or waiting_for(rollout, live):
            self._measure_anew(now_s)
        # Until then the window still holds traffic from before the change.
        counted_s = now_s - self._steady_s - self._timing.window_s
        if counted_s <= 0:
            return None
        now = sample(self._leader.monitor)
        for host in now.rates.keys() & live.keys():
            self._sums[host] = self._sums.get(host, 0) + now.rates[host]
            self._counts[host] += 1
        self._samples += 1
        self._pauses, self._drops = self._pauses + now.pauses_per_s, self._drops + now.drops_per_s
        if counted_s < rollout.pace.observe_s:
            return None
        rates = {host: total / self._counts[host] for host, total in self._sums.items()}
        measured = Measured(rates, self._pauses / self._samples, self._drops / self._samples)
        self._measure_anew(now_s)
        return measured

    def _tell(self, live: Mapping[str, Applied], now_s: float) -> None:
        rollout, lease_s = self.rollout, self._timing.lease_s
        if not rollout.number:
            return
        good, new, jitter_s = rollout.good.id, rollout.new.id, rollout.pace.jitter_s
        chosen, early = set(rollout.hosts), set(rollout.canaries if rollout.phase == "all" else ())
        beat, room = f"{self._leader.term}.{int(now_s / lease_s)}", _BYTES_IN_FLIGHT
        for host, said in live.items():
            # A host that has not answered this leader yet may be running it already.
            is_due = host in chosen and (
                host in early
                or said is _NOTHING_SAID
                or said.running == new
                or now_s - self._began_s >= jitter_s * place(new, host)
            )
            needed = [each for each in ((good, new) if is_due else (good,)) if each and each not in said.has]
            if room <= 0 or said is _NOTHING_SAID:
                needed = []
            room -= sum(self._bytes[each] for each in needed)
            gist = good, is_due and (new, beat), needed
            if self._told.get(host) != gist:
                self._told[host] = gist
                notice: Json = {"good": good, "versions": [self._sent[each] for each in needed]}
                if is_due:
                    notice |= {"unconfirmed": new, "beat": beat, "keep_s": _KEEP_LEASES * lease_s}
                self._leader.notices.set(host, TOPIC, notice)
        # A silent host may be the first to come back, and must not find a version that was undone.
        for host in self._told.keys() - live.keys():
            del self._told[host]
            self._leader.notices.set(host, TOPIC, {"good": good})


def sample(monitor: Monitor) -> Measured:
    """Of the last window."""
    table, rows = monitor.table, monitor.rows
    sent = np.concatenate([[0], np.cumsum(table["sent"] / table.span_s)]).tolist()
    rates = {
        host: sent[own.stop] - sent[own.start]
        for host, own in rows.of_host.items()
        if own and not rows.on_switch[own.start]
    }
    pauses, drops = (float((table[name] / table.span_s).sum()) for name in ("pauses_received", "discards"))
    return Measured(rates, pauses, drops)


def _name(rollout: Rollout) -> str:
    return f"version {rollout.number}"
