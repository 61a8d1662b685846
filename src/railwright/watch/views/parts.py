"""Starts the views."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager

from railwright.watch.leader import Leader, Part
from railwright.watch.options import ControllerOptions


@asynccontextmanager
async def showing(
    options: ControllerOptions, leader: Callable[[], Leader | None]
) -> AsyncIterator[Callable[[Leader, Mapping[str, bytes]], Sequence[Part]]]:
    yield lambda leader, stored: []
