"""The evidence that a controller keeps with an alert."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from railwright.evidence.format import parses
from railwright.evidence.text import Text
from railwright.facts.base import Event, Fact, Incomplete
from railwright.facts.codec import facts_from_plain

FORMAT, VERSION = "railwright-alert", 1


@parses(FORMAT, f'"{FORMAT}"', holds="json")
def alert_bundle(text: Text, data: Any) -> Iterator[Fact]:
    if not isinstance(data, dict) or data.get("format") != FORMAT:
        return
    start = text.near(FORMAT)
    if data.get("version") != VERSION:
        yield Incomplete(start, "a later railwright wrote it")
        return
    # An alert may have no facts at all, as when its host is silent.
    yield Event(start, "alert", {key: str(data["alert"][key])[:200] for key in ("rule", "where")})
    for line, fact in enumerate(facts_from_plain(data["facts"]), 2):
        yield replace(fact, at=fact.at._replace(file=text.file, line=line))
