"""The store of a controller that runs alone."""

import asyncio
import sqlite3
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from railwright.errors import bad_input
from railwright.watch.plane.store import VERSION, Deposed

T = TypeVar("T")


class SqliteStore:
    def __init__(self, folder: Path) -> None:
        self._path = folder / "controller.sqlite"
        # Waiting for the disk must not hold up the reports.
        self._thread = ThreadPoolExecutor(1)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self._database = self._thread.submit(self._open).result()
        except (OSError, sqlite3.Error) as error:
            is_taken = getattr(error, "sqlite_errorname", "") == "SQLITE_BUSY"
            message = "another controller is using it" if is_taken else f"cannot be opened: {error}"
            raise bad_input(message, str(self._path), "Choose another --state.") from None

    def _open(self) -> sqlite3.Connection:
        database = sqlite3.connect(self._path, timeout=1)
        try:
            # The lock is held until this process ends, which is what makes it the leader.
            database.executescript(
                "PRAGMA locking_mode=EXCLUSIVE; PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL"
            )
            if database.execute("PRAGMA user_version").fetchone()[0] > VERSION:
                raise bad_input("a later railwright wrote it", str(self._path), "Upgrade railwright.")
            database.executescript(
                "CREATE TABLE IF NOT EXISTS state (key TEXT PRIMARY KEY, value BLOB NOT NULL);"
                "CREATE TABLE IF NOT EXISTS terms (number INTEGER PRIMARY KEY);"
                f"PRAGMA user_version={VERSION}"
            )
        except BaseException:
            database.close()
            raise
        return database

    async def _transact(self, work: Callable[[sqlite3.Connection], T]) -> T:
        def run() -> T:
            with self._database:
                return work(self._database)

        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, run)
        except sqlite3.Error as error:  # such as a full disk
            raise Deposed(f"{self._path}: {error}") from None

    async def campaign(self) -> int:
        return await self._transact(lambda db: db.execute("INSERT INTO terms DEFAULT VALUES").lastrowid or 0)

    async def load(self) -> dict[str, bytes]:
        return await self._transact(lambda db: dict(db.execute("SELECT key, value FROM state")))

    async def write(self, values: Mapping[str, bytes], removed: Iterable[str] = ()) -> None:
        def change(database: sqlite3.Connection) -> None:
            database.executemany("DELETE FROM state WHERE key = ?", [(key,) for key in removed])
            database.executemany("REPLACE INTO state VALUES (?, ?)", values.items())

        await self._transact(change)

    def leads(self) -> bool:
        return True  # nobody else can have the lock

    async def confirm(self) -> None:
        pass

    async def resign(self) -> None:
        pass

    async def close(self) -> None:
        await asyncio.get_running_loop().run_in_executor(self._thread, self._database.close)
        self._thread.shutdown()
