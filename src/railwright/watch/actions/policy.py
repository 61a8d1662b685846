"""The file that turns automatic actions on. The defaults are this project's own choice."""

import re
import shutil
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from railwright.cluster.fields import Count, Fraction, Number, Period, Record, Whole, one_of, one_or_many
from railwright.cluster.validation import validate
from railwright.errors import InputError, Problem, bad_input, quoted, suggest
from railwright.files.documents import read_document

Event = Literal["fenced", "quarantined", "restored"]
PLACEHOLDER = re.compile(r"\{(\w+)\}")
_PLACEHOLDERS = ("host", "event", "reason")


def _known_version(version: int) -> int:
    if version != 1:
        raise ValueError(f"version {version} is not known. Write 1, or upgrade railwright")
    return version


def _words(value: object) -> object:
    if isinstance(value, str):
        raise ValueError("no shell is used, so write the command as a list, like [drain-host, '{host}']")
    return value


def _word(word: str) -> str:
    if "\0" in word:
        raise ValueError("a word cannot hold a NUL")
    for name in PLACEHOLDER.findall(word):
        if name not in _PLACEHOLDERS:
            raise ValueError(f"unknown placeholder {quoted(name)}. {suggest(name, _PLACEHOLDERS)}")
    return word


def _runnable(words: tuple[str, ...]) -> tuple[str, ...]:
    if PLACEHOLDER.search(words[0]) or not shutil.which(words[0]):
        raise ValueError(f"there is no program {quoted(words[0])}. Give its path, and make it executable")
    return words


class Action(Record):
    enabled: bool
    """It has no default, so that a section is never there without effect by mistake."""


class Fence(Action):
    witnesses: Annotated[Count, Field(ge=2)] = Field(3, le=5)
    """Peers that are asked. Most of them must fail to reach the host, and none may reach it."""
    port: Whole = Field(0, le=65535)
    """Where agents answer probes. 0 lets each choose."""
    timeout_s: Period = Field(3.0, alias="timeout", ge=0.1, le=60)
    cap: Fraction = 0.05
    """Of all hosts, but at least one."""


class JobFence(Action):
    cap: Fraction = 0.25
    """Of a job's hosts, but at least one, and never all."""


class Quarantine(Action):
    failures: Count = Field(3, le=100)
    within_s: Period = Field(24 * 3600.0, alias="within", gt=0)
    cool_down_s: Period = Field(3600.0, alias="cool_down", gt=0)
    cap: Fraction = 0.05


class Congestion(Action):
    paused: Fraction = 0.02
    """A port is congested if it is paused for this share of the time,"""
    notices_per_s: Number = 10_000
    """or gets this many congestion notices."""
    medium: Fraction = 0.1
    high: Fraction = 0.3
    """The shares of hosts' ports that are congested at these levels."""
    hold_s: Period = Field(60.0, alias="hold")


class Hook(Record):
    when: Annotated[
        tuple[Annotated[Event, one_of(Event)], ...], BeforeValidator(one_or_many), Field(min_length=1)
    ]
    command: Annotated[
        tuple[Annotated[str, AfterValidator(_word)], ...],
        Field(min_length=1, max_length=100),
        BeforeValidator(_words),
        AfterValidator(_runnable),
    ]
    timeout_s: Period = Field(30.0, alias="timeout", gt=0, le=600)


class Policy(Record):
    version: Annotated[Count, AfterValidator(_known_version)]
    fence: Fence = Fence(enabled=False)
    job_fence: JobFence = JobFence(enabled=False)
    quarantine: Quarantine = Quarantine(enabled=False)
    membership: Action = Action(enabled=False)
    congestion: Congestion = Congestion(enabled=False)
    hooks: tuple[Hook, ...] = Field((), max_length=16)


def load_policy(path: Path | None) -> Policy:
    """Without a file, everything is off. Raises InputError with every mistake."""
    if path is None:
        return Policy(version=1)
    document, problems = read_document(path), list[Problem]()
    if not isinstance(document.data, dict):
        raise bad_input("is not a policy", str(path), "It begins with `version: 1`.")
    policy = validate(Policy, document.data, document, (), problems)
    if policy is None:
        raise InputError(*problems)
    conflicts = {
        ("fence", "port"): 0 < policy.fence.port < 1024 and "must be 0, or 1024 or more",
        ("congestion", "high"): policy.congestion.high <= policy.congestion.medium and "must be above medium",
        ("job_fence", "enabled"): policy.job_fence.enabled
        and not policy.membership.enabled
        and "needs `membership: {enabled: true}`, which is how a job hears of it",
    }
    if problems := [Problem(text, document.where(key)) for key, text in conflicts.items() if text]:
        raise InputError(*problems)
    return policy
