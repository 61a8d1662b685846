"""Facts as JSON, for agents to send and for alerts to keep."""

import json
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from typing import Any

from pydantic import TypeAdapter

from railwright.facts.base import Event, Fact, Version
from railwright.facts.host import Accelerator, HostValue, Metric, PciDevice, ScaleUpLink
from railwright.facts.job import FlightRecord, Profile, Rank
from railwright.facts.network import Neighbour, Optic, Port, PortCounters

# Stored bundles name these classes and their fields, so a name may be added but never changed.
_KINDS: dict[str, type[Fact]] = {
    kind.__name__: kind
    for kind in (
        *(Accelerator, Event, FlightRecord, HostValue, Metric, Neighbour, Optic),
        *(PciDevice, Port, PortCounters, Profile, Rank, ScaleUpLink, Version),
    )
}


@cache
def _adapter(kind: str) -> TypeAdapter[Fact]:
    return TypeAdapter(_KINDS[kind])


def can_encode(fact: Fact) -> bool:
    return type(fact).__name__ in _KINDS


def plain_facts(facts: Iterable[Fact]) -> list[list[Any]]:
    named = ((type(fact).__name__, fact) for fact in facts)
    return [
        [kind, _adapter(kind).dump_python(fact, mode="json", exclude_defaults=True)] for kind, fact in named
    ]


def facts_from_plain(data: Any) -> list[Fact]:
    """Raises ValueError for anything else. Kinds from a later version are left out."""
    try:
        return [_adapter(kind).validate_python(fields) for kind, fields in data if kind in _KINDS]
    except TypeError as error:
        raise ValueError(f"not a list of facts: {error}") from None


def encode_facts(facts: Iterable[Fact]) -> bytes:
    return json.dumps(plain_facts(facts), separators=(",", ":")).encode()


def decode_facts(data: bytes, host: str) -> list[Fact]:
    """They are all about `host`, whatever they say."""
    try:
        facts = facts_from_plain(json.loads(data))
    except RecursionError:
        raise ValueError("the facts are nested too deeply") from None
    return [fact if fact.host == host else replace(fact, at=fact.at._replace(host=host)) for fact in facts]
