"""Lists of hosts as Slurm writes them: gpu[001-064,070],login1."""

import re
from collections.abc import Iterable
from itertools import groupby, product

from railwright.errors import quoted

MAX_NAMES = 1 << 21

_NAME = re.compile(r"(?:[^\s,\[\]]|\[[^\]]*\])+")
_RANGE = re.compile(r"(\d{1,9})(?:-(\d{1,9}))?", re.ASCII)


def expand(text: str, most: int = MAX_NAMES) -> list[str]:
    """Raises ValueError if the brackets are wrong, or there would be more than `most` names."""
    if re.sub(r"[\s,]", "", _NAME.sub("", text)):
        raise ValueError(f"{quoted(text)} has an unmatched bracket. Write it like gpu[001-128]")
    names: list[str] = []
    for pattern in _NAME.findall(text):
        parts, count = [], 1
        for i, piece in enumerate(re.split(r"[\[\]]", pattern)):
            parts.append(_numbers(piece, most) if i % 2 else [piece])
            if (count := count * len(parts[-1])) + len(names) > most:
                raise ValueError(f"{quoted(text)} has more than {most:,} names")
        names += map("".join, product(*parts))
    return names


def _numbers(ranges: str, most: int) -> list[str]:
    found: list[str] = []
    for piece in ranges.split(","):
        if not (match := _RANGE.fullmatch(piece.strip())) or int(match[1]) > int(match[2] or match[1]):
            raise ValueError(f"{quoted(piece)} is not a range. Write it like gpu[001-128]")
        first, last = int(match[1]), int(match[2] or match[1])
        if len(found) + last - first >= most:
            raise ValueError(f"{quoted(ranges)} has more than {most:,} numbers")
        found += (str(number).zfill(len(match[1])) for number in range(first, last + 1))
    return found


def compress(names: Iterable[str]) -> str:
    """The order is kept."""
    pieces = []
    split = (re.fullmatch(r"(.*?)([0-9]{0,9})", name) for name in names)
    for (stem, has_number), alike in groupby((m for m in split if m), lambda m: (m[1], bool(m[2]))):
        runs: list[list[str]] = []
        for match in alike:
            if has_number and runs and match[2] == str(int(runs[-1][-1]) + 1).zfill(len(runs[-1][0])):
                runs[-1][1:] = [match[2]]
            else:
                runs.append([match[2]])
        ranges = ",".join("-".join(run) for run in runs)
        pieces += (
            [f"{stem}[{ranges}]"]
            if has_number and not ranges.isdecimal()
            else [stem + run[0] for run in runs]
        )
    return ",".join(pieces)


def natural(name: str) -> tuple[list[str], str]:
    """A key that sorts node2 before node10."""
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", name.lower())], name
