"""The actions of a leader."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from functools import partial

from pydantic import Field

from railwright.cluster.fields import Record
from railwright.errors import InputError
from railwright.watch.actions.arguments import checked
from railwright.watch.actions.congestion import Gauge
from railwright.watch.actions.fences import Fences
from railwright.watch.actions.holding import Holding
from railwright.watch.actions.ledger import MOST_ENTRIES, Ledger
from railwright.watch.actions.membership import Membership
from railwright.watch.actions.policy import Policy, load_policy
from railwright.watch.actions.rolling import Rolling
from railwright.watch.leader import Json, Leader, Part, Verb
from railwright.watch.monitor.alerts import Change
from railwright.watch.options import ControllerOptions

_log = logging.getLogger("railwright.watch")


def acting(options: ControllerOptions) -> Callable[[Leader, Mapping[str, bytes]], Sequence[Part]]:
    """A bad policy raises InputError now, before the controller serves."""
    policy = load_policy(options.policy)
    return lambda leader, stored: [Actions(leader, stored, policy)]


class _Last(Record):
    last: int = Field(50, ge=1, le=MOST_ENTRIES)


class Actions(Part):
    """Its parts take turns with operators, so each decides on a state that stands still."""

    def __init__(self, leader: Leader, stored: Mapping[str, bytes], policy: Policy) -> None:
        self._ledger = ledger = Ledger(leader.store, stored)
        self._holding = holding = Holding(leader, ledger, policy)
        self._parts: list[Part] = [
            Fences(leader, ledger, policy.fence, holding),
            holding,
            Membership(leader, ledger, policy, holding),
            Gauge(leader, ledger, policy.congestion),
            Rolling(leader, ledger),
        ]

    async def tick(self, changes: Sequence[Change], now_s: float) -> None:
        for part in self._parts:
            try:
                await self._ledger.in_turn(partial(part.tick, changes, now_s))
            except InputError as error:
                _log.warning("An action was not taken: %s", error)

    def verbs(self) -> Mapping[str, Verb]:
        own = {name: verb for part in self._parts for name, verb in part.verbs().items()}
        return {"actions": self._actions} | {name: partial(self._in_turn, verb) for name, verb in own.items()}

    def status(self) -> Json:
        return {key: value for part in self._parts for key, value in part.status().items()}

    async def close(self) -> None:
        for part in self._parts:
            await part.close()

    async def _in_turn(self, verb: Verb, arguments: Json) -> Json:
        return await self._ledger.in_turn(partial(verb, arguments))

    async def _actions(self, arguments: Json) -> Json:
        entries = list(self._ledger.entries)[-checked(_Last, arguments).last :]
        return {"actions": list(map(asdict, entries)), "held": self._holding.described()}
