"""Who is in a group, and which lanes join each pair. Every rank derives this from the same cards."""

import hmac
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property, reduce
from operator import or_
from typing import Literal, NamedTuple

from railwright._transport import WIRE_VERSION
from railwright.errors import bad_input


@dataclass(frozen=True)
class Card:
    """What a rank tells the others when they meet."""

    job_rank: int
    hostname: str
    machine: str
    host: str
    """The machine, unless the user has named it otherwise."""
    cores: str
    """Those that it may run on, as a hexadecimal mask."""
    unix_name: str
    rails: Sequence[tuple[str, int]]
    rdma_ports: int
    shared: dict[str, object]
    """The settings that must be the same on every rank."""
    token: str
    """Random. Only those who have read every card can make the group's key."""

    def encode(self) -> bytes:
        return json.dumps([WIRE_VERSION, asdict(self)], separators=(",", ":")).encode()


class Lane(NamedTuple):
    transport: Literal["shm", "tcp", "rdma"]
    rail: int
    is_standby: bool = False


@dataclass(frozen=True)
class Roster:
    rank: int
    cards: Sequence[Card]
    key: bytes
    transport: str
    connections: int
    queue_pairs: int

    @property
    def own(self) -> Card:
        return self.cards[self.rank]

    def lanes(self, peer: int) -> list[Lane]:
        """The same list at both ends, so a lane is known by its place in it."""
        ours, theirs = self.own, self.cards[peer]
        if self.shares_memory(peer):
            return [Lane("shm", 0)]
        rails = range(min(len(ours.rails), len(theirs.rails)))
        if ports := min(ours.rdma_ports, theirs.rdma_ports):
            queue_pairs = [Lane("rdma", port) for port in range(ports) for _ in range(self.queue_pairs)]
            return [*queue_pairs, *(Lane("tcp", rail, is_standby=True) for rail in rails)]
        return [Lane("tcp", rail) for rail in rails for _ in range(self.connections)]

    def shares_memory(self, peer: int) -> bool:
        ours, theirs = self.own, self.cards[peer]
        return peer == self.rank or (
            self.transport in ("auto", "no-rdma")
            and (ours.host, ours.machine) == (theirs.host, theirs.machine)
        )

    @cached_property
    def is_crowded(self) -> bool:
        """Whether the ranks on this machine outnumber the cores that they may use."""
        kernel = self.own.machine.partition("/")[0]
        neighbours = [card for card in self.cards if card.machine.startswith(kernel)]
        return len(neighbours) > reduce(or_, (int(card.cores, 16) for card in neighbours)).bit_count()

    def name_of(self, peer: int) -> str:
        card = self.cards[peer]
        return f"rank {card.job_rank} ({card.hostname})"


def read_cards(encoded: Sequence[bytes]) -> list[Card]:
    cards = []
    for rank, text in enumerate(encoded):
        try:
            version, values = json.loads(text)
            if version != WIRE_VERSION:
                raise ValueError
            cards.append(Card(**values))
        except (TypeError, ValueError):
            raise bad_input(
                f"rank {rank} does not run the same railwright", remedy="Install one version on every host."
            ) from None
    for card in cards:
        for name, first in cards[0].shared.items():
            if card.shared[name] != first:
                raise bad_input(
                    f"{name} is {first} on rank {cards[0].job_rank}, "
                    f"but {card.shared[name]} on rank {card.job_rank}",
                    remedy="Give every rank the same.",
                )
    return cards


def group_key(cards: Sequence[Card], secret: str) -> bytes:
    return hmac.digest(secret.encode(), " ".join(card.token for card in cards).encode(), "sha256")
