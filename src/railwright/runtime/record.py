"""The flight record and the paths' counters of this process, as one file that the doctor reads."""

import json
import logging
import os
import threading
from collections import deque
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from railwright._transport import Entry
from railwright.errors import InputError
from railwright.files.text import write_text
from railwright.runtime.failures import explain
from railwright.runtime.settings import Settings
from railwright.runtime.signatures import algorithm_of, arguments_of, operation_of

if TYPE_CHECKING:
    from railwright.runtime.group import Group

FORMAT, VERSION = "railwright-flight-record", 1
_OPENING = f'{{\n "format": "{FORMAT}"'

open_groups: list["Group"] = []
_closed: deque[dict[str, Any]] = deque(maxlen=64)
_writing = threading.Lock()


@dataclass(frozen=True)
class PathCounters:
    """Of one lane to one peer. All but `received_bytes` are about the way there."""

    peer: int
    """Its rank in the whole job."""
    transport: str
    rail: int
    local: str
    remote: str
    is_standby: bool
    is_up: bool
    sent_bytes: int
    received_bytes: int
    segments: int
    resent_segments: int
    breaks: int
    busy_s: float
    """The time with data in flight. Only lanes that share a peer with others know it."""


def path_counters(group: "Group") -> list[PathCounters]:
    roster, found = group.roster, []
    reports = {(report.peer, report.lane): report.counters for report in group.engine.lanes()}
    for peer in sorted({peer for peer, _ in reports}):
        lanes, theirs = roster.lanes(peer), roster.cards[peer]
        for number, lane in enumerate(lanes):
            local = remote = ""
            if lane.transport == "tcp":
                local, remote = roster.own.rails[lane.rail][0], theirs.rails[lane.rail][0]
            elif lane.transport == "rdma" and group.rdma:
                port = group.rdma.ports()[lane.rail]
                local = f"{port.device}:{port.port}"
            counted = reports.get((peer, number))  # none if it never came up
            names = ("sent_bytes", "received_bytes", "segments", "resent_segments", "breaks")
            found.append(
                PathCounters(
                    theirs.job_rank,
                    lane.transport,
                    lane.rail,
                    local,
                    remote,
                    lane.is_standby,
                    is_up=bool(counted and counted.is_up),
                    busy_s=counted.busy_s if counted and len(lanes) > 1 else 0.0,
                    **{name: getattr(counted, name, 0) for name in names},
                )
            )
    return found


def retire(group: "Group") -> None:
    if group.settings.record_dir:
        _closed.append(group_record(group))
    open_groups.remove(group)
    save_if_asked(group.settings)


def save_if_asked(settings: Settings) -> None:
    try:
        if settings.record_dir:
            save_record(settings.record_dir)
    except (InputError, OSError) as error:  # it must not hide the failure that it is about
        logging.getLogger("railwright").warning("The flight record was not saved: %s", error)


def save_record(folder: str | os.PathLike[str], asker: "Group | None" = None) -> Path:
    """One file holds all groups, since a hang in one is often explained by another."""
    with _writing:
        live = map(group_record, [*open_groups, *filter(None, [asker])])
        groups = list({(group["id"], group["rank"]): group for group in (*_closed, *live)}.values())
        rank, host = groups[0]["rank"], groups[0]["host"]
        path = Path(folder) / f"railwright-rank{rank}.json"
        record = {"format": FORMAT, "version": VERSION, "rank": rank, "host": host, "groups": groups}
        write_text(path, json.dumps(record, indent=1), own_mark=_OPENING)
    return path


def group_record(group: "Group") -> dict[str, Any]:
    roster = group.roster
    ranks = [card.job_rank for card in roster.cards]
    found = None if group.is_closed and not group.has_failed else group.engine.failure()
    error = explain(found, roster, group.settings.timeout_s, {}) if found else None
    return {
        "id": roster.cards[0].unix_name[-8:],  # every `connect` names its group "0"
        "name": group.name,
        "is_closed": group.is_closed,
        "rank": roster.own.job_rank,
        "host": roster.own.hostname,
        "ranks": ranks,
        "failure": error and {"cause": error.cause, "ranks": error.ranks, "message": str(error)},
        "refused_connections": group.connector.refused_connections,
        "calls": [_of_call(entry, ranks) for entry in group.engine.record()],
        "paths": [asdict(path) for path in path_counters(group)],
    }


def _of_call(entry: Entry, ranks: list[int]) -> dict[str, Any]:
    call = {
        "sequence": entry.sequence,
        "operation": operation_of(entry.call),
        "arguments": arguments_of(entry.call),
        "algorithm": algorithm_of(entry.call),
        "created_ns": entry.created_ns,
        "finished_ns": entry.finished_ns or None,
    }
    if entry.channel:
        call |= {
            "operation": "send" if entry.sends else "recv",
            "peer": ranks[entry.peer],
            "tag": entry.channel - 1,
        }
    return call
