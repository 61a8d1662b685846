"""Finds the other ranks through whatever started this one."""

import os
from pathlib import Path

from railwright.runtime.meeting import Meeting, Store, meet_in_store


class Folder:
    def __init__(self, path: Path) -> None:
        self._path = path

    def _file(self, key: str) -> Path:
        return self._path / key.replace("/", "-")

    def set(self, key: str, value: bytes) -> None:
        draft = self._file(key + ".new")
        draft.write_bytes(value)
        draft.rename(self._file(key))

    def get(self, key: str) -> bytes:
        return self._file(key).read_bytes()

    def check(self, keys: list[str]) -> bool:
        return all(self._file(key).exists() for key in keys)


def find_meeting(
    store: Store | str | os.PathLike[str] | None, rank: int | None, size: int | None, timeout_s: float
) -> Meeting:
    assert store is not None and rank is not None and size is not None
    return meet_in_store(
        Folder(Path(store)) if isinstance(store, str | os.PathLike) else store, rank, size, timeout_s
    )
