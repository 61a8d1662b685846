"""What operators and agents send is checked here."""

import json
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any, TypeVar

from railwright.cluster.fields import Record
from railwright.cluster.validation import validate
from railwright.errors import InputError, Problem
from railwright.files.documents import Document
from railwright.watch.monitor.hosts import Host

R = TypeVar("R", bound=Record)
_MOST_ANSWER_BYTES = 16_384
_FLAGS = {
    name: "--" + name.removesuffix("_s").replace("_", "-")
    for name in ("canary", "cool_down_s", "jitter_s", "observe_s", "patience_s", "reason", "tolerance")
}


def checked(record: type[R], arguments: Mapping[str, Any]) -> R:
    problems: list[Problem] = []
    if (found := validate(record, arguments, Document(""), (), problems)) is None:
        raise InputError(*(replace(each, where=_FLAGS.get(each.where, each.where)) for each in problems))
    return found


def answer_of(host: Host | None, topic: str, record: type[R]) -> R | None:
    """None if the host has given none, or nonsense."""
    data = host.answers.get(topic) if host else None
    if not data or len(data) > _MOST_ANSWER_BYTES:
        return None
    answer: R | None = _parsed(record, data)
    return answer


@lru_cache(1024)  # most hosts give the same answer
def _parsed(record: type[Record], data: bytes) -> Any:
    try:
        said = json.loads(data)
        # A later agent may say more.
        return record.model_validate({key: said[key] for key in record.model_fields if key in said})
    except (ValueError, TypeError, RecursionError):
        return None
