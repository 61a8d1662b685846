"""The flight record of railwright's own runtime, which runtime/record.py writes."""

from collections.abc import Iterator
from typing import Any

from railwright.evidence.format import parses
from railwright.evidence.text import Text
from railwright.facts.base import Fact, Origin
from railwright.facts.job import ON_HOST_MEMORY, Call, FlightRecord, Rank
from railwright.facts.runtime import RuntimeGroup, RuntimePath

FORMAT, VERSION = "railwright-flight-record", 1


def _words(value: Any, most: int = 200) -> str:
    if not isinstance(value, str):
        raise TypeError
    return value[:most]


def _count(value: Any) -> int:
    if not isinstance(value, int | float) or not 0 <= value < 2**64:
        raise TypeError
    return int(value)


@parses(FORMAT, f'"{FORMAT}"', holds="json")
def flight_record(text: Text, data: Any) -> Iterator[Fact]:
    if not isinstance(data, dict) or data.get("format") != FORMAT:
        return
    if _count(data["version"]) > VERSION:
        raise ValueError(f"only version {VERSION} of this record is known; upgrade railwright")
    rank, groups = _count(data["rank"]), data["groups"]
    at = text.near('"rank"', host=_words(data["host"]))
    members = {_words(group["id"]): tuple(map(_count, group["ranks"])) for group in groups}
    titles = {group["id"]: _title(group) for group in groups}
    calls = [call for group in groups for call in _calls(group)]
    # A message may be posted long before it is due, so a rank is taken to wait in its collective.
    calls.sort(key=lambda call: (call.is_p2p and not call.is_done, call.created_ns))

    stuck = next((call for call in calls if not call.is_done), None)
    quote = f"{len(calls)} calls recorded, " + (
        f"the first unfinished being {stuck.operation} #{stuck.sequence} in group {stuck.group}"
        if stuck
        else "none unfinished"
    )
    where = text.near(str(stuck.created_ns), host=at.host) if stuck else at
    yield Rank(at, rank, model=ON_HOST_MEMORY)
    yield FlightRecord(
        where._replace(text=quote),
        rank,
        str(data["version"]),
        members,
        titles,
        len(calls),
        tuple(calls),
        text.is_whole,
    )
    for group in groups:
        yield from _counters(text.near(f'"{group["id"]}"', host=at.host), rank, group)


def _title(group: Any) -> str:
    ranks = group["ranks"]
    if group["name"] == "0":
        return f"all {len(ranks):,} ranks"
    return f"ranks {', '.join(map(str, ranks[:4]))}{', …' if len(ranks) > 4 else ''}"


def _calls(group: Any) -> Iterator[Call]:
    failure, ranks = group["failure"] or {}, group["ranks"]
    places = {rank: place for place, rank in enumerate(ranks)}
    was_late = failure.get("cause") == "absent" and group["rank"] in failure["ranks"]
    for entry in group["calls"]:
        operation, is_done, is_p2p = _words(entry["operation"]), bool(entry["finished_ns"]), "peer" in entry
        # These are unfinished and yet no wait: a call that came after the others gave up, and a
        # message that the program no longer wanted.
        is_unwanted = is_p2p and group["is_closed"] and not failure
        # Messages that differ leave calls unfinished that only mislead. The runtime's own verdict is exact.
        is_unwanted |= failure.get("message", "").startswith("Mismatched message")
        if not is_done and ((was_late and not is_p2p) or is_unwanted):
            continue
        if is_p2p:  # as PyTorch writes it, with the group's own numbers
            arrow = "->" if operation == "send" else "<-"
            operation += f" {places[group['rank']]}{arrow}{places[entry['peer']]}"
        shape = " by ".join(filter(None, (_words(entry["arguments"]), _words(entry["algorithm"]))))
        sequence, created_ns = _count(entry["sequence"]), _count(entry["created_ns"])
        yield Call(group["id"], sequence, operation, shape, is_done, is_p2p, created_ns, is_railwright=True)


def _counters(at: Origin, rank: int, group: Any) -> Iterator[Fact]:
    failure = group["failure"] or {"cause": "", "ranks": [], "message": ""}
    refused, message = _count(group["refused_connections"]), _words(failure["message"], 1000)
    yield RuntimeGroup(
        at._replace(text=message[:300] or f"refused_connections: {refused}"),
        rank,
        group["id"],
        refused,
        _words(failure["cause"]),
        tuple(map(_count, failure["ranks"])),
        message,
    )
    for path in group["paths"]:
        names = ("peer", "rail", "sent_bytes", "segments", "resent_segments", "breaks")
        fields: dict[str, Any] = {name: _count(path[name]) for name in names}
        fields |= {name: _words(path[name]) for name in ("transport", "local", "remote")}
        fields |= {name: bool(path[name]) for name in ("is_standby", "is_up")}
        busy_s = _count(float(path["busy_s"]) * 1e6) / 1e6
        quote = (
            "{transport} rail {rail} to rank {peer}: sent {sent_bytes:,} B, breaks {breaks}".format(**fields)
            + f", busy {busy_s:.2f} s, {'up' if fields['is_up'] else 'down'}"
        )
        yield RuntimePath(at._replace(text=quote), rank, group["id"], busy_s=busy_s, **fields)
