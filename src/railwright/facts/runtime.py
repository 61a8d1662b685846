"""Facts from the flight record of railwright's own runtime, beside its calls."""

from dataclasses import dataclass

from railwright.facts.base import Fact


@dataclass(frozen=True, slots=True)
class RuntimeGroup(Fact):
    """As one of its ranks saw it."""

    rank: int
    group: str
    refused_connections: int
    cause: str
    """Of its failure, in the word of CommunicationError. This and the next two are empty if it has none."""
    blamed: tuple[int, ...]
    message: str


@dataclass(frozen=True, slots=True)
class RuntimePath(Fact):
    """One connection or queue pair, from a rank to a peer."""

    rank: int
    group: str
    peer: int
    transport: str
    rail: int
    local: str
    remote: str
    is_standby: bool
    is_up: bool
    sent_bytes: int
    segments: int
    resent_segments: int
    breaks: int
    busy_s: float
    """The time with large segments in flight."""
