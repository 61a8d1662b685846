"""What was read in files, on the terminal and as JSON."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import fields, is_dataclass
from typing import Any

from railwright.cluster.units import plural
from railwright.evidence.reading import ParsedFile
from railwright.facts.base import Fact
from railwright.report.console import print_table, say

_FACTS_SHOWN, _CHARACTERS_SHOWN = 60, 160


def _plain(value: object) -> Any:
    if is_dataclass(value):
        own = {f.name: _plain(getattr(value, f.name)) for f in fields(value) if f.name != "at" and f.repr}
        return {"kind": value.kind, **value.at._asdict(), **own} if isinstance(value, Fact) else own
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def file_json(file: ParsedFile) -> dict[str, Any]:
    return {"name": file.name, "status": file.status, "formats": file.formats, "reason": file.reason}


def files_json(files: Sequence[ParsedFile]) -> dict[str, Any]:
    return {
        "format": next(file.format for file in files if file.format),
        "facts": [_plain(fact) for file in files for fact in file.facts],
        "files": list(map(file_json, files)),
    }


def _brief(fact: Fact) -> str:
    values = {f.name: getattr(fact, f.name) for f in fields(fact) if f.name != "at" and f.repr}
    words = " ".join(
        f"{name}={len(value) if isinstance(value, tuple | dict) and len(str(value)) > 60 else value}"
        for name, value in values.items()
        if value not in (None, "", (), {})
    )
    return words if len(words) <= _CHARACTERS_SHOWN else words[:_CHARACTERS_SHOWN] + "…"


def print_files(files: Sequence[ParsedFile]) -> None:
    for file in files:
        read = [", ".join(file.formats), plural(len(file.facts), "fact")] if file.formats else []
        say(f"{file.name}: {'; '.join(filter(None, [*read, file.reason]))}", "bold")
        if shown := file.facts[:_FACTS_SHOWN]:
            rows = [(str(fact.at.line), fact.host, fact.kind, _brief(fact)) for fact in shown]
            print_table(["Line", "Host", "Kind", "Values"], rows, (1, 2, 3))
        if len(file.facts) > _FACTS_SHOWN:
            say("--json prints them all.", "dim")
