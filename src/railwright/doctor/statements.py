"""A configuration as a set of statements, so that two can be compared whatever their order and comments."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Any

from railwright.evidence.loaders import load_json

Statement = tuple[str, ...]
"""The lines or keys that it stands under, and last itself."""

_SAYS_NOTHING = re.compile(r"[#!].*|<!--.*-->|")
_CLOSES = re.compile(r"exit(-[\w-]+)?|end")
_MOST_PAIRED, _DEEPEST, _MOST_WORDS_APART = 200, 32, 2


@dataclass(frozen=True)
class Difference:
    planned: Statement | None
    found: Statement | None


def statements(body: str, is_json: bool) -> dict[Statement, int]:
    """Each with its line, from 0. JSON has no lines here."""
    if is_json:
        return dict.fromkeys(_flattened(load_json(body), ()), 0)
    found: dict[Statement, int] = {}
    above: list[tuple[int, str]] = []
    for number, line in enumerate(body.lstrip("\ufeff").splitlines()):
        words, depth = " ".join(line.split()), len(line) - len(line.lstrip())
        if not (_SAYS_NOTHING.fullmatch(words) or (_CLOSES.fullmatch(words) and not body.startswith("#!"))):
            above = [*(each for each in above[:_DEEPEST] if each[0] < depth), (depth, words)]
            found.setdefault(tuple(text for _, text in above), number)
    return found


def _flattened(value: Any, path: Statement) -> Iterator[Statement]:
    if isinstance(value, dict | list) and len(path) < _DEEPEST:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(item, dict | list):
                yield (*path, str(key))
                yield from _flattened(item, (*path, str(key)))
            else:
                yield (*path, f"{key}: {item if isinstance(item, str) else json.dumps(item)}")


def differences(planned: dict[Statement, int], found: dict[Statement, int]) -> list[Difference]:
    """Changed statements first. What stands under one that differs is not listed again."""
    missing = [s for s in planned if s not in found and (len(s) == 1 or s[:-1] in found)]
    extra = [s for s in found if s not in planned and (len(s) == 1 or s[:-1] in planned)]
    partners: dict[Statement, Statement] = {}
    siblings = Counter(s[:-1] for s in extra)
    for lost in missing[:_MOST_PAIRED]:
        alike = [s for s in extra[: 5 * _MOST_PAIRED] if s[:-1] == lost[:-1]] if siblings[lost[:-1]] else []
        alike = [s for s in alike if _keyword(s) == _keyword(lost) and s not in partners.values()][:20]
        if alike := [s for s in alike if _words_apart(s, lost) <= _MOST_WORDS_APART]:
            partners[lost] = min(alike, key=lambda s: _words_apart(s, lost))
    paired = set(partners.values())
    return [
        *(Difference(lost, other) for lost, other in partners.items()),
        *(Difference(lost, None) for lost in missing if lost not in partners),
        *(Difference(None, other) for other in extra if other not in paired),
    ]


def _keyword(statement: Statement) -> str:
    return re.split(r"[ =:,]", statement[-1].removeprefix("no "), maxsplit=1)[0]


def _words_apart(a: Statement, b: Statement) -> int:
    edits = SequenceMatcher(None, a[-1].split()[:100], b[-1].split()[:100], autojunk=False).get_opcodes()
    return sum(max(i2 - i1, j2 - j1) for kind, i1, i2, j1, j2 in edits if kind != "equal")
