"""Which address a client tries next and when, and whose orders it follows."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

from railwright.watch.plane.addresses import Address

_FAILURES_TO_OPEN, _OPEN_S = 3, 30.0
# After this long without the newer leader, an older term is that of a state restored from a backup.
_TERM_MEMORY_S, _MOST_LINEAGES = 60.0, 16


@dataclass
class _Circuit:
    failures: int = 0
    retry_s: float = 0.0
    open_until_s: float = 0.0


class Failover:
    """Exponential back-off with jitter, and a circuit breaker, for each address."""

    def __init__(self, addresses: Sequence[Address], interval_s: float) -> None:
        self._circuits = {address: _Circuit() for address in addresses}
        # A new leader gives each host one lease to find it, which is ten intervals by default.
        self._longest_s = min(max(3 * interval_s, 0.5), 30.0)

    def next(self, now_s: float) -> tuple[Address, float]:
        """And how long to wait for it. An open circuit is tried only if all are open."""
        closed = [address for address, each in self._circuits.items() if each.open_until_s <= now_s]
        address = min(closed or self._circuits, key=lambda each: self._circuits[each].retry_s)
        return address, max(0.0, self._circuits[address].retry_s - now_s)

    def failed(self, address: Address, now_s: float, *, has_hung: bool = False) -> None:
        circuit = self._circuits[address]
        # To try a server that hangs costs a whole deadline, in which the others are not tried.
        circuit.failures += _FAILURES_TO_OPEN if has_hung else 1
        ceiling_s = self._longest_s * 2.0 ** min(0, circuit.failures - 4)
        circuit.retry_s = now_s + random.uniform(ceiling_s / 4, ceiling_s)
        if circuit.failures >= _FAILURES_TO_OPEN:
            circuit.open_until_s = now_s + _OPEN_S

    def succeeded(self) -> None:
        """When this leader is lost, any of the others may be the next."""
        self._circuits = {address: _Circuit() for address in self._circuits}


class Terms:
    def __init__(self) -> None:
        self._newest: dict[int, tuple[int, float]] = {}

    def accepts(self, lineage: int, term: int, now_s: float) -> bool:
        """A controller whose state was wiped counts from 1 again, but in a new lineage."""
        newest, heard_s = self._newest.get(lineage, (0, now_s))
        if term < newest and now_s - heard_s < _TERM_MEMORY_S:
            return False
        self._newest.pop(lineage, None)
        self._newest[lineage] = term, now_s
        if len(self._newest) > _MOST_LINEAGES:
            del self._newest[next(iter(self._newest))]
        return True
