"""How the ranks of a process group meet in PyTorch's store."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch.distributed as dist

from railwright.errors import CommunicationError
from railwright.runtime.group import Group
from railwright.runtime.meeting import Meeting, absent, meet_in_store
from railwright.runtime.settings import Settings

_LATEST = "railwright-round"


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
    store, timeout_s = _Round(members.store, leads=members.rank == 0), members.settings.timeout_s
    try:
        return meet_in_store(store, members.rank, members.size, timeout_s).exchange(own)
    except CommunicationError as error:
        missing = error.ranks if store.round else (0,)
        raise absent([members.job_ranks[rank] for rank in missing], timeout_s) from None


class _Round:
    """A store without the keys of earlier meetings.

    PyTorch uses a group's name again after `destroy_process_group`, and torchrun keeps its store when it
    restarts a job. So rank 0 opens a round with a random name, and the others follow it there.
    """

    def __init__(self, store: Any, *, leads: bool) -> None:
        self._store, self._leads = store, leads
        self._written: dict[str, bytes] = {}
        self.round = secrets.token_hex(8) if leads else ""
        if leads:
            store.set(_LATEST, self.round)

    def set(self, key: str, value: bytes) -> None:
        self._written[key] = value
        if self.round:
            self._store.set(f"{self.round}/{key}", value)

    def get(self, key: str) -> bytes:
        return bytes(self._store.get(f"{self.round}/{key}"))

    def check(self, keys: list[str]) -> bool:
        # This is read first: rank 0 may finish our round and open the next at any moment.
        latest = self.round
        if not self._leads and self._store.check([_LATEST]):
            latest = self._store.get(_LATEST).decode()
        if self._holds(self.round, keys):
            return True
        if latest != self.round and not self._holds(latest, keys):  # one that ended without us is old
            self.round = latest
            for key, value in self._written.items():
                self.set(key, value)
        return False

    def _holds(self, round_name: str, keys: list[str]) -> bool:
        return bool(self._store.check([f"{round_name}/{key}" for key in keys]))
