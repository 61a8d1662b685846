"""What a hook may say to its agent, and what /proc says of its process."""

from pathlib import Path
from typing import Annotated, Literal, NamedTuple

from pydantic import Base64Bytes, BaseModel, Field

from railwright.watch.jobs import messages

_Seconds = Annotated[float, Field(ge=0, le=1e9)]
_Count = Annotated[int, Field(ge=0, lt=2**31)]
_Long = Annotated[int, Field(ge=0, lt=2**63)]


class SpanClaim(BaseModel, frozen=True):
    name: Annotated[str, Field(max_length=messages.MAX_SPAN_NAME_LENGTH)]
    start_ns: _Long
    duration_s: _Seconds
    size_bytes: _Long = 0
    is_collective: bool = False


class StepClaim(BaseModel, frozen=True):
    number: _Long
    start_ns: _Long
    duration_s: _Seconds
    communication_s: _Seconds
    communicated_bytes: _Long
    collectives: _Count
    merged: _Count
    spans: Annotated[list[SpanClaim], Field(max_length=messages.MAX_SPANS)]


class Claim(BaseModel, frozen=True):
    version: Literal[1]
    job: Annotated[str, Field(min_length=1, max_length=messages.MAX_NAME_LENGTH)]
    rank: _Count
    size: Annotated[int, Field(ge=1, le=messages.MAX_RANKS)]
    steps: _Long
    stalled_s: _Seconds = 0.0
    waiting_s: _Seconds = 0.0
    is_finished: bool = False
    finished_steps: Annotated[list[StepClaim], Field(max_length=messages.MAX_STEPS)] = []
    flight_record: Base64Bytes = b""


class Process(NamedTuple):
    state: str
    started: str
    """It tells a process from a later one with the same number."""


def read_process(pid: int) -> Process | None:
    """None if it is gone, or hidden from this user or namespace. The fields are those of proc(5)."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].decode().split()
        return Process(fields[0], fields[19])
    except (OSError, IndexError):
        return None
