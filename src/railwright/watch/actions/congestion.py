"""One word for how congested the fabric is, so that a scheduler can hold new work back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from railwright.doctor.ports import PortTable
from railwright.watch.actions.ledger import Entry, Ledger
from railwright.watch.actions.policy import Congestion
from railwright.watch.leader import Json, Leader, Part, Verb
from railwright.watch.monitor.alerts import Change

LEVELS = ("low", "medium", "high")
# A level is left only well below the share at which it is entered.
_LEAVING = 0.5


@dataclass(frozen=True)
class Level:
    level: str = "low"
    reason: str = ""


def congested_share(table: PortTable, policy: Congestion) -> float:
    """Of the hosts' ports. Idle ones count, since new work would find them free."""
    notices_per_s = table["congestion_notices"] / table.span_s
    is_congested = (table.share_of_time("paused_us") > policy.paused) | (notices_per_s > policy.notices_per_s)
    own = is_congested[~table.on_switch]
    return float(own.mean()) if len(own) else 0.0


def next_level(
    level: str, calm_s: float, share: float, now_s: float, policy: Congestion
) -> tuple[str, float]:
    """It rises at once, and falls after the hold. `calm_s` is the last time that the level was deserved."""
    entered, kept = (sum(share >= part * at for at in (policy.medium, policy.high)) for part in (1, _LEAVING))
    if entered > (now := LEVELS.index(level)):
        return LEVELS[entered], now_s
    if kept >= now:
        return level, now_s
    return (LEVELS[kept], now_s) if now_s - calm_s >= policy.hold_s else (level, calm_s)


class Gauge(Part):
    def __init__(self, leader: Leader, ledger: Ledger, policy: Congestion) -> None:
        self._leader, self._ledger, self._policy = leader, ledger, policy
        self._level, self._share = ledger.read("congestion", Level()), 0.0
        self._calm_s: float | None = None

    async def tick(self, changes: Sequence[Change], now_s: float) -> None:
        if not self._policy.enabled:
            return
        timing = self._leader.options.timing
        # A new leader sees no congestion until the agents have found it and its window has filled.
        blind_s = now_s + timing.lease_s + timing.window_s
        self._share = congested_share(self._leader.monitor.table, self._policy)
        calm_s = blind_s if self._calm_s is None else self._calm_s
        level, self._calm_s = next_level(self._level.level, calm_s, self._share, now_s, self._policy)
        if level != self._level.level:
            new = Level(level, f"{self._share:.0%} of the hosts' ports are congested.")
            await self._ledger.write({"congestion": new}, [Entry("congestion", level, new.reason)])
            self._level = new

    def verbs(self) -> Mapping[str, Verb]:
        return {"congestion": self._congestion}

    def status(self) -> Json:
        if not self._policy.enabled:
            return {"congestion": {"level": "off"}}
        return {"congestion": {"level": self._level.level, "share_of_ports": round(self._share, 4)}}

    async def _congestion(self, _: Json) -> Json:
        """Every job's prolog may ask, and the whole status is long."""
        return dict(self.status()["congestion"])
