"""Fences a host whose lease has lapsed, once its peers confirm that it is gone.

Silence proves something only at an address that has answered before. So while a host is well, a peer tries
the address that its agent announces, and only then is it stored.
"""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from railwright.watch.actions.arguments import answer_of
from railwright.watch.actions.holding import Holding
from railwright.watch.actions.ledger import Entry, Ledger
from railwright.watch.actions.policy import Fence
from railwright.watch.actions.probes import MOST_PROBES, Asked, Outcome, Probe, Seen, may_probe
from railwright.watch.actions.standing import without
from railwright.watch.actions.testimony import choose_witnesses, over_cap, weigh
from railwright.watch.leader import Json, Leader, Part
from railwright.watch.monitor.alerts import Change

TOPIC = "probes"
_PROOFS_AT_ONCE = 500


@dataclass(frozen=True)
class Addresses:
    proven: dict[str, tuple[str, int]] = field(default_factory=dict)


@dataclass(frozen=True)
class _Question:
    key: str
    probe: Probe
    witnesses: Sequence[str]
    deadline_s: float
    is_suspect: bool


class Fences(Part):
    def __init__(self, leader: Leader, ledger: Ledger, policy: Fence, holding: Holding) -> None:
        self._leader, self._ledger, self._policy, self._holding = leader, ledger, policy, holding
        self._lease_s = leader.options.timing.lease_s
        self._proven = ledger.read("addresses", Addresses()).proven
        self._questions: dict[str, _Question] = {}
        self._rests: dict[tuple[str, bool], tuple[float, float]] = {}
        """By host and whether it is suspect: when it may be probed again, and the pause before that."""
        self._spared: dict[str, str] = {}
        self._back_s: dict[str, float] = {}
        self._answers: dict[str, tuple[bytes | None, Seen | None]] = {}
        self._told: dict[str, object] = {}
        if policy.enabled:
            self._tell(holding.hosts())

    def status(self) -> Json:
        return {"fenceable": len(self._proven)} if self._policy.enabled else {}

    async def tick(self, changes: Sequence[Change], now_s: float) -> None:
        await self._set_aside_forgotten()
        await self._lift(now_s)
        if not self._policy.enabled:
            return
        known, hosts = self._leader.monitor.hosts.by_name, self._holding.hosts()
        seen = {name: said for name in hosts if known[name].is_alive and (said := self._seen(name))}
        fenced = self._holding.standing.fenced
        suspects = {name for name in hosts if not known[name].is_alive and name not in fenced}
        self._spared = {name: why for name, why in self._spared.items() if name in suspects}
        self._rests = {k: v for k, v in self._rests.items() if k[0] in (suspects if k[1] else seen)}
        refusal = over_cap(len(suspects), len(fenced), len(hosts), self._policy)
        self._questions = {
            name: question
            for name, question in self._questions.items()
            if (name in suspects and not refusal if question.is_suspect else name in seen)
        }
        unproven = "No peer has ever reached it, so their silence would prove nothing."
        spared = {name: refusal or unproven for name in suspects if refusal or name not in self._proven}
        await self._conclude(seen, spared, now_s)
        self._ask(seen, suspects - spared.keys() - self._holding.standing.fenced.keys(), now_s)
        self._tell(hosts)

    def _seen(self, name: str) -> Seen | None:
        """Every host's differs, so each is kept until it changes."""
        host = self._leader.monitor.hosts.by_name[name]
        data, kept = host.answers.get(TOPIC), self._answers.get(name)
        if kept is None or kept[0] != data:
            said = answer_of(host, TOPIC, Seen)
            is_usable = said and 1024 <= said.port <= 65535 and may_probe(said.address, said.address)
            kept = self._answers[name] = data, said if is_usable else None
        return kept[1]

    async def _set_aside_forgotten(self) -> None:
        """To be forgotten is not to recover. One that is watched again has its fence again."""
        standing, known = self._holding.standing, self._leader.monitor.hosts.by_name
        fenced = {name: held for name, held in standing.gone.items() if name in known}
        if fenced != standing.fenced:
            why = "Its fence is no longer listed, but holds until it reports again."
            entries = [
                Entry("forget", name, why, "operator") for name in standing.fenced if name not in known
            ]
            forgotten = without(standing.gone, set(fenced))
            await self._holding.change(replace(standing, fenced=fenced, forgotten=forgotten), entries)

    async def _lift(self, now_s: float) -> None:
        """After a whole lease, so that a host that comes and goes stays out."""
        standing, known = self._holding.standing, self._leader.monitor.hosts.by_name
        # A new leader gives every host a lease, heard or not.
        back = [
            name for name in standing.fenced if name in known and known[name].is_alive and known[name].layout
        ]
        self._back_s = {name: self._back_s.get(name, now_s) for name in back}
        lifted = {
            name: "It has reported for a whole lease."
            for name, since_s in self._back_s.items()
            if known[name].heard_s - since_s >= self._lease_s
        }
        if lifted:
            entries = [Entry("unfence", name, reason) for name, reason in lifted.items()]
            await self._holding.change(
                replace(standing, fenced=without(standing.fenced, set(lifted))), entries
            )

    async def _conclude(self, seen: dict[str, Seen], spared: dict[str, str], now_s: float) -> None:
        proven, gone = dict[str, tuple[str, int]](), dict[str, str]()
        for name, question in list(self._questions.items()):
            outcomes: dict[str, Outcome] = {
                witness: seen[witness].outcomes[question.key]
                for witness in question.witnesses
                if witness in seen and question.key in seen[witness].outcomes
            }
            if len(outcomes) < len(question.witnesses) and now_s < question.deadline_s:
                continue
            del self._questions[name]
            if not question.is_suspect and "answered" in outcomes.values():
                proven[name] = question.probe.address, question.probe.port
                self._rests.pop((name, False), None)
                continue
            # The pause doubles without end, so that probes never fill a frozen agent's queue of connections.
            _, pause_s = self._rests.get((name, question.is_suspect), (0, self._lease_s / 4))
            self._rests[name, question.is_suspect] = now_s + 2 * pause_s, 2 * pause_s
            if question.is_suspect:
                verdict = weigh(outcomes, len(question.witnesses))
                (gone if verdict.is_good else spared)[name] = verdict.reason
        # Its old address may be silent while the host is well.
        moved = {name for name, at in self._proven.items() if name in seen and seen[name].address != at[0]}
        await self._store_addresses(proven, moved)
        await self._store_verdicts(gone, {n: why for n, why in spared.items() if self._spared.get(n) != why})

    async def _store_addresses(self, proven: dict[str, tuple[str, int]], moved: set[str]) -> None:
        if proven or moved:
            known = self._leader.monitor.hosts.by_name
            kept = {name: at for name, at in self._proven.items() if name not in moved}
            proven = {name: at for name, at in (kept | proven).items() if name in known}
            await self._ledger.write({"addresses": Addresses(proven)})
            self._proven = proven

    async def _store_verdicts(self, gone: dict[str, str], spared: dict[str, str]) -> None:
        if gone:
            await self._holding.fence(gone)
        if spared:
            await self._ledger.write({}, [Entry("spare", name, why) for name, why in sorted(spared.items())])
            self._spared |= spared

    def _ask(self, seen: dict[str, Seen], suspects: set[str], now_s: float) -> None:
        known = self._leader.monitor.hosts.by_name
        new = {n: at for n, said in seen.items() if self._proven.get(n) != (at := (said.address, said.port))}
        targets = {name: self._proven[name] for name in suspects} | new
        peers = list(seen)
        # Those that have missed reports may be about to lapse too.
        fresh = [n for n in peers if now_s - known[n].heard_s < self._lease_s / 2] if suspects else []
        for name, (address, port) in targets.items():
            is_suspect = name in suspects
            if name in self._questions or now_s < self._rests.get((name, is_suspect), (0, 0))[0]:
                continue
            if not is_suspect and (len(self._questions) >= _PROOFS_AT_ONCE or len(peers) < 2):
                break
            key = secrets.token_hex(6)
            if is_suspect:
                witnesses = choose_witnesses(key, fresh, self._policy.witnesses)
            else:
                witnesses = [peer for peer in choose_witnesses(key, peers, 2) if peer != name][:1]
            deadline_s = now_s + self._lease_s + 2 * self._policy.timeout_s
            probe = Probe(host=name, address=address, port=port)
            self._questions[name] = _Question(key, probe, witnesses, deadline_s, is_suspect)

    def _tell(self, hosts: Sequence[str]) -> None:
        probes: dict[str, dict[str, Probe]] = {}
        for question in self._questions.values():
            for witness in question.witnesses:
                if len(own := probes.setdefault(witness, {})) < MOST_PROBES:
                    own[question.key] = question.probe
        for host in hosts:
            if self._told.get(host) != (own := probes.get(host, {})):
                self._told[host] = own
                asked = Asked(port=self._policy.port, timeout_s=self._policy.timeout_s, probes=own)
                self._leader.notices.set(host, TOPIC, asked.model_dump())
