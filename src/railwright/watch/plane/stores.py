"""Which store a controller uses."""

from railwright.watch.options import ControllerOptions
from railwright.watch.plane.sqlite import SqliteStore
from railwright.watch.plane.store import Store


async def open_store(options: ControllerOptions) -> Store:
    return SqliteStore(options.state)
