"""An agent is a few duties around one reporter."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from railwright.watch.plane.client import Upstream
from railwright.watch.wire.watch_pb2 import Report


@dataclass(frozen=True)
class AgentOptions:
    upstream: Upstream
    host: str
    sysfs: Path = Path("/sys")
    state: Path | None = None
    """Holds the last good settings, the socket for jobs, and their files."""
    interval_s: float = 1.0
    may_apply: bool = False
    """Whether it may change this host's settings."""
    switches: tuple[str, ...] = ()
    """Prometheus endpoints with the counters of switches."""


class Duty:
    async def run(self) -> None:
        """Its work in the background, until it is cancelled. It goes on while no controller answers."""

    def add_to(self, report: Report) -> None:
        """It must not wait."""

    def follow(self, topics: Mapping[str, Any]) -> None:
        """The controller's notice, whole, each time that it changes. It must not wait."""
