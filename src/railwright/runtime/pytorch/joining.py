"""How the ranks of a process group meet in PyTorch's store."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch.distributed as dist

from railwright.errors import CommunicationError
from railwright.runtime.group import Group
from railwright.runtime.launching.boards import StoreBoard
from railwright.runtime.launching.roll_call import meet_at_board
from railwright.runtime.meeting import Meeting, absent
from railwright.runtime.settings import Settings


@dataclass(frozen=True)
class Membership:
    store: Any
    name: str
    rank: int
    job_ranks: tuple[int, ...]
    """PyTorch's global rank of each member."""
    settings: Settings

    @property
    def size(self) -> int:
        return len(self.job_ranks)

    def part(self, name: str, ranks: Sequence[int]) -> "Membership":
        """Some of the members, this rank among them, with keys of their own."""
        return replace(
            self,
            store=dist.PrefixStore(name, self.store),
            name=f"{self.name}/{name}",
            rank=ranks.index(self.rank),
            job_ranks=tuple(self.job_ranks[rank] for rank in ranks),
        )


def join(members: Membership) -> Group:
    meeting = Meeting(members.rank, members.size, lambda own: _exchange(members, own))
    return Group(meeting, members.settings, members.job_ranks[members.rank], members.name)


def exchange(members: Membership, own: str) -> list[str]:
    return [each.decode() for each in _exchange(members, own.encode(errors="backslashreplace"))]


def unused_store(members: Membership) -> Any:
    """For a native backend, which would take an earlier group's keys for its own."""
    return dist.PrefixStore(exchange(members, secrets.token_hex(8))[0], members.store)


def _exchange(members: Membership, own: bytes) -> list[bytes]:
    timeout_s = members.settings.timeout_s
    try:
        return meet_at_board(StoreBoard(members.store), members.rank, members.size, timeout_s).exchange(own)
    except CommunicationError as error:
        if error.cause != "absent":
            raise
        raise absent([members.job_ranks[rank] for rank in error.ranks], timeout_s) from None
