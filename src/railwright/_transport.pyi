"""The runtime's data path. The headers in native/transport say what each part means."""

from collections.abc import Sequence
from enum import Enum

from railwright.arrays import Longs

WIRE_VERSION: int
SHARED_BYTES: int

def address_of(array: object) -> int: ...

class Signature:
    count: int
    root: int
    collective: int
    type: int
    reduction: int
    algorithm: int
    def __init__(
        self, count: int, root: int, collective: int, type: int, reduction: int, algorithm: int, /
    ) -> None: ...

class Plan:
    def __init__(
        self, tasks: Longs, order: Longs, call: Signature, type: int, reduction: int, widest: bool, /
    ) -> None: ...

class Failure:
    cause: int
    witness: int
    channel: int
    sequence: int
    count: int
    ranks: list[int]
    ours: Signature
    theirs: Signature

class Entry:
    channel: int
    peer: int
    sends: bool
    sequence: int
    call: Signature
    created_ns: int
    finished_ns: int

class LaneCounters:
    sent_bytes: int
    received_bytes: int
    segments: int
    resent_segments: int
    breaks: int
    busy_s: float
    is_up: bool

class LaneReport:
    peer: int
    lane: int
    counters: LaneCounters

class Break:
    peer: int
    lane: int

class RdmaPort:
    device: str
    port: int
    gid_index: int

class Rdma:
    def __init__(self, devices: Sequence[str], gid_index: int, traffic_class: int, /) -> None: ...
    def ports(self) -> list[RdmaPort]: ...

class Reach(Enum):
    SHARED_MEMORY = ...
    ONE_PATH = ...
    SEVERAL_PATHS = ...

class Job:
    is_over: bool
    has_failed: bool

class Engine:
    def __init__(
        self,
        rank: int,
        reach: Sequence[Reach],
        timeout_s: float,
        patience_s: float,
        most_in_flight_bytes: int,
        is_crowded: bool,
        rdma: Rdma | None,
        /,
    ) -> None: ...
    def attach_tcp(
        self, peer: int, lane: int, sends: bool, fd: int, is_acknowledged: bool, is_standby: bool, /
    ) -> None: ...
    def attach_shm(self, peer: int, lane: int, sends: bool, fd: int, memory_fd: int, pid: int, /) -> None: ...
    def attach_rdma(self, peer: int, lane: int, sends: bool, fd: int, rail: int, /) -> None: ...
    def lose(self, peer: int, /) -> None: ...
    def run(self, plan: Plan, input: int, output: int, channel: int, lasting: int, /) -> bool: ...
    def start(self, plan: Plan, input: int, output: int, channel: int, lasting: int, /) -> Job: ...
    def wait(self, job: Job, most_s: float, /) -> None: ...
    def abort(self) -> None: ...
    def close(self) -> None: ...
    def forget(self, address: int, size_bytes: int, /) -> None: ...
    def news_fd(self) -> int: ...
    def take_breaks(self) -> list[Break]: ...
    def failure(self) -> Failure | None: ...
    def record(self) -> list[Entry]: ...
    def lanes(self) -> list[LaneReport]: ...
