"""How a controller runs."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from railwright.cluster.model import Cluster
from railwright.errors import bad_input
from railwright.watch.monitor.cables import Plan


@dataclass(frozen=True)
class Timing:
    interval_s: float = 1.0
    """Between two runs of the rules."""
    lease_s: float = 10.0
    """A host that has not reported for this long is suspect."""
    window_s: float = 10.0
    """The rules see what the counters did in this time."""
    hang_s: float = 120.0
    """A job that waits this long hangs, even if all its ranks are alive."""

    def __post_init__(self) -> None:
        if not 0.01 <= self.interval_s <= 600:
            raise bad_input(f"{self.interval_s:g} is not from 0.01 to 600 seconds", "--interval")
        if not 2 <= self.window_s / self.interval_s <= 60:
            problem = f"{self.window_s:g} s is not from 2 to 60 times the --interval of {self.interval_s:g} s"
            raise bad_input(problem, "--window", self._remedy())
        for option, seconds in (("--lease", self.lease_s), ("--hang", self.hang_s)):
            if not 3 * self.interval_s <= seconds * 1.001 <= 1e6:
                problem = f"{seconds:g} s is not from 3 intervals to a million seconds"
                raise bad_input(problem, option, self._remedy())

    def _remedy(self) -> str:
        return (
            f"With --interval {self.interval_s:g}, try --window {10 * self.interval_s:g} "
            f"--lease {max(10, 10 * self.interval_s):g} --hang {max(120, 10 * self.interval_s):g}."
        )

    @property
    def memory_s(self) -> float:
        """What has not shown for this long is over."""
        return 3 * self.window_s

    @property
    def window_ticks(self) -> int:
        return max(1, round(self.window_s / self.interval_s))


@dataclass(frozen=True)
class ControllerOptions:
    state: Path
    """Holds the SQLite store, and the alerts' evidence."""
    listen: str
    etcd: tuple[str, ...] = ()
    tls: Path | None = None
    """A folder of certificates."""
    cluster: Cluster | None = None
    policy: Path | None = None
    """The file that turns actions on."""
    web: str | None = None
    """Where the page and the metrics are served."""
    webhook: str | None = None
    otlp: str | None = None
    timing: Timing = Timing()

    @cached_property
    def plan(self) -> Plan | None:
        """The hosts and cables of `cluster`. For a large one, the first use takes seconds."""
        return Plan(self.cluster) if self.cluster else None

    etcd_tls: Path | None = None
    """A folder of certificates that etcd accepts."""
    etcd_prefix: str = "/railwright"
    """Controllers with the same one elect one leader."""
