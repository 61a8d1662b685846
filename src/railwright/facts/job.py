"""Facts about a job: its settings, its ranks and its measurements."""

from collections.abc import Mapping
from dataclasses import dataclass

from railwright.facts.base import Fact

ON_HOST_MEMORY = "railwright on host memory"
"""Stands for the model of the accelerator, where a rank used none."""


@dataclass(frozen=True, slots=True)
class Setting(Fact):
    name: str
    value: str


@dataclass(frozen=True, slots=True)
class Rank(Fact):
    """Its host is that of the fact."""

    rank: int
    device: int | None = None
    model: str = ""
    address: str = ""


@dataclass(frozen=True, slots=True)
class RankTable(Fact):
    version: str
    stated_servers: int | None
    servers: int
    super_pods: int
    ranks: tuple[Rank, ...]


@dataclass(frozen=True, slots=True)
class Measurement:
    size_bytes: int
    time_us: float
    algbw_gbs: float
    busbw_gbs: float | None
    wrong: int | None
    line: int
    text: str


@dataclass(frozen=True, slots=True)
class Benchmark(Fact):
    """One run of nccl-tests, hccl_test or `railwright bench`."""

    collectives: tuple[str, ...]
    """Several if the output does not tell them apart."""
    ranks: int | None
    hosts: tuple[str, ...]
    model: str
    rows: tuple[Measurement, ...]
    avg_busbw_gbs: float | None = None
    library_version: str = ""
    on_host_memory: bool = False
    """It is of `railwright bench`, which alone tells the next two. No GPU took part."""
    transport: str = ""
    algorithm: str = ""

    @property
    def setting(self) -> str:
        """What keeps it from being compared with a run on accelerators, or over another transport."""
        return f", host memory over {self.transport or '?'}" if self.on_host_memory else ""


@dataclass(frozen=True, slots=True)
class Perftest(Fact):
    test: str
    device: str
    link_layer: str
    queue_pairs: int | None
    mtu: int | None
    uses_gpu: bool
    local: str
    remote: str
    unit: str
    """Of bandwidth, as printed."""
    rows: tuple[Mapping[str, float], ...]
    """size_bytes, and either peak, average and average_gbps, or typical_us and p99_us."""


@dataclass(frozen=True, slots=True)
class PairResult(Fact):
    hosts: tuple[str, str]
    bandwidth: float


@dataclass(frozen=True, slots=True)
class Call:
    group: str
    sequence: int
    operation: str
    shape: str
    """Sizes and types of its input."""
    is_done: bool
    is_p2p: bool
    created_ns: int
    caller: str = ""
    is_railwright: bool = False
    """It ran on no GPU, and a collective's shape must be the same on every rank."""


@dataclass(frozen=True, slots=True)
class FlightRecord(Fact):
    rank: int | None
    version: str
    groups: Mapping[str, tuple[int, ...]]
    titles: Mapping[str, str]
    entries: int
    calls: tuple[Call, ...]
    is_whole: bool

    @property
    def is_railwright(self) -> bool:
        """Whether railwright's runtime recorded it, and not PyTorch."""
        return any(call.is_railwright for call in self.calls)


@dataclass(frozen=True, slots=True)
class Profile(Fact):
    """Of one rank's trace from the PyTorch profiler."""

    rank: int | None
    span_us: float
    communication_us: float
    exposed_us: float
    """Communication while nothing was computed."""
    collectives: int
