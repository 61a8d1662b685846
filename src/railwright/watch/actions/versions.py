"""What is rolled out, and what the controller and an agent say to each other about it."""

import re
from collections.abc import Mapping
from typing import Annotated

from pydantic import AfterValidator, Field

from railwright.cluster.congestion import Dcqcn
from railwright.cluster.fields import Record
from railwright.errors import quoted

MOST_FILE_BYTES = 128 << 10
"""Of all jobs together."""
_SAFE_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}")


def _safe(name: str) -> str:
    if not _SAFE_NAME.fullmatch(name):
        raise ValueError(f"{quoted(name)} is no safe name. Use letters, digits and, after the first, . _ -")
    return name


def _small(files: dict[str, dict[str, str]]) -> dict[str, dict[str, str]]:
    texts = [text for own in files.values() for text in own.values()]
    if sum(len(text.encode()) for text in texts) > MOST_FILE_BYTES or max(len(texts), len(files)) > 256:
        raise ValueError(f"all jobs together may have 256 files and {MOST_FILE_BYTES >> 10} KiB")
    return files


def knobs_in(settings: Dcqcn) -> dict[str, int]:
    """Only those that were given."""
    return {name: value for name, value in settings if name in settings.model_fields_set}


def _in_range(knobs: Mapping[str, int]) -> dict[str, int]:
    return knobs_in(Dcqcn.model_validate(knobs))


SafeName = Annotated[str, AfterValidator(_safe)]
Files = Annotated[dict[SafeName, dict[SafeName, str]], AfterValidator(_small)]
"""By job and name, the text."""
Knobs = Annotated[dict[str, int], AfterValidator(_in_range)]
Id = Annotated[str, Field(max_length=40)]


class Version(Record):
    """It is whole: a knob that it does not name is as the agent first found it."""

    id: Id = ""
    """Its number and a random part, so that two stores never give one id to different contents."""
    knobs: Knobs = Field(default_factory=dict)
    files: Files = Field(default_factory=dict)


class Wanted(Record):
    """The notice topic `settings`."""

    good: Id
    unconfirmed: Id | None = None
    keep_s: float = Field(0, ge=0, le=1e7)
    """The unconfirmed one is dropped if the notice has not changed for this long."""
    beat: str = ""
    versions: tuple[Version, ...] = Field((), max_length=2)
    """Those that the host does not have yet."""


class Applied(Record):
    """The answer to it."""

    running: Id | None = None
    has: tuple[Id, ...] = ()
    failed: Id | None = None
    error: str = Field("", max_length=300)
    nics: int = 0
    knobs: dict[str, int] = Field(default_factory=dict)
    """As read from its first NIC."""
