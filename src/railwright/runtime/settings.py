"""How a group connects. Each setting is a keyword of `connect`, or else a variable of the environment."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from railwright.cluster.units import parse_count, parse_number, parse_size
from railwright.errors import InputError, Problem, choose, quoted, suggest

TRANSPORTS = ("auto", "no-rdma", "tcp", "rdma")
MAX_RAILS = 16


def _reads(read: Callable[[Any], object], default: object, **more: Any) -> Any:
    return field(default=default, metadata={"read": read}, **more)


def _between(parse: Callable[[Any], float], least: float, most: float) -> Callable[[Any], float]:
    def read(value: object) -> float:
        if not least <= (number := parse(value)) <= most:
            raise ValueError(f"it must be from {least:,} to {most:,}")
        return number

    return read


def _names(value: str | Sequence[str]) -> tuple[str, ...]:
    names = tuple(value.replace(",", " ").split() if isinstance(value, str) else map(str, value))
    if len(names) > MAX_RAILS:
        raise ValueError(f"it may list at most {MAX_RAILS}")
    return names


@dataclass(frozen=True)
class Settings:
    """docs/runtime.md says what each means."""

    transport: str = _reads(lambda word: choose(str(word), TRANSPORTS, "transport"), "auto")
    rails: tuple[str, ...] = _reads(_names, ())
    connections: int = _reads(_between(parse_count, 1, 16), 1)
    timeout_s: float = _reads(_between(parse_number, 0.05, 1_000_000), 300.0)
    path_timeout_s: float = _reads(_between(parse_number, 0.01, 1_000_000), 1.0)
    in_flight_bytes: int = _reads(_between(parse_size, 1024, 2**32), 64 * 2**20)
    devices: tuple[str, ...] = _reads(_names, ())
    queue_pairs: int = _reads(_between(parse_count, 1, 16), 2)
    gid_index: int | None = _reads(_between(parse_count, 0, 255), None)
    traffic_class: int = _reads(_between(parse_count, 0, 255), 0)
    host: str = _reads(str, "")
    secret: str = _reads(str, "", repr=False)
    record_dir: str = _reads(os.fspath, "")


def read_settings(keywords: Mapping[str, object], environment: Mapping[str, str] = os.environ) -> Settings:
    readers = {each.name: each.metadata["read"] for each in fields(Settings)}
    problems = [
        Problem(f"unknown setting {quoted(name)}", remedy=suggest(name, readers))
        for name in keywords
        if name not in readers
    ]
    values = {}
    for name, read in readers.items():
        where, value = name, keywords.get(name)
        if value is None:
            where = f"RAILWRIGHT_{name.upper()}"
            value = environment.get(where) or None
        try:
            if value is not None:
                values[name] = read(value)
        except InputError as error:
            problems += [Problem(each.message, where, each.remedy) for each in error.problems]
        except (TypeError, ValueError) as error:
            problems.append(Problem(f"{quoted(value)} will not do: {error}", where))
    if problems:
        raise InputError(*problems)
    return Settings(**values)
