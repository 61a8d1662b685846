"""Trials, each written down as it ends, so that a search that was killed goes on where it stopped.

A search is deterministic, and a trial is known by a digest of all its inputs. So resuming is running the
search again, and a changed input can never meet a stale result.
"""

import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import IO, Any

import railwright
from railwright import progress
from railwright.cluster.model import Cluster
from railwright.cluster.units import plural
from railwright.errors import SearchError, bad_input
from railwright.files.text import check_writable, write_text
from railwright.tuning.workers import Measure, Point, Pool, WorkersLost, pool

JOURNAL = "trials.jsonl"
MAX_TRIALS = 1_000_000
_MARK, _VERSION = '{"railwright_study": ', 1


@dataclass(frozen=True)
class Trial:
    point: Point
    result: dict[str, Any] | None
    error: str = ""


class Study:
    def __init__(self, journal: IO[str], finished: dict[str, Any], workers: Pool) -> None:
        self._journal, self._finished, self._workers = journal, finished, workers
        self._earlier = set(finished)
        self._asked: set[str] = set()
        self._errors: dict[str, str] = {}

    def run(
        self,
        measure: Measure,
        shared: Any,
        points: Sequence[Point],
        task: str = "Searching",
        span: tuple[float, float] = (0, 1),
    ) -> list[Trial]:
        """In the order of `points`. `shared` is JSON, clusters, and tuples and dataclasses of those.

        `span` is the share of the whole search that is done before and after. Failures are not written
        down, so the next run tries them again.
        """
        if len(points) > MAX_TRIALS:
            raise bad_input(
                f"{len(points):,} trials are beyond the limit of {MAX_TRIALS:,}", remedy="Ask for fewer."
            )
        stem = _digest([railwright.__version__, measure.__module__, measure.__name__, shared])
        keys = [_digest([stem, point]) for point in points]
        new = list(
            {
                k: p
                for k, p in zip(keys, points, strict=True)
                if k not in self._finished and k not in self._errors
            }.items()
        )
        self._asked.update(keys)
        progress.report(task, span[0])
        for done, (i, (result, error)) in enumerate(self._workers(measure, shared, [p for _, p in new]), 1):
            key, point = new[i]
            if result is None:
                self._errors[key] = error
            else:
                line = json.dumps({"key": key, "point": point, "result": result})
                self._journal.write(line + "\n")
                self._journal.flush()
                self._finished[key] = json.loads(line)["result"]  # as a later run would read it
            progress.report(task, span[0] + (span[1] - span[0]) * (1 - (len(new) - done) / len(points)))
        return [
            Trial(p, self._finished.get(k), self._errors.get(k, ""))
            for k, p in zip(keys, points, strict=True)
        ]

    @property
    def notes(self) -> list[str]:
        resumed, notes = len(self._asked & self._earlier), []
        if resumed:
            notes.append(f"{resumed:,} of {plural(len(self._asked), 'run')} came from an earlier run.")
        if self._errors:
            first = next(iter(self._errors.values()))
            notes.append(
                f"{len(self._errors):,} of {plural(len(self._asked), 'run')} failed. One said: {first}"
            )
        return notes


def succeeded(trials: Sequence[Trial]) -> list[tuple[Point, dict[str, Any]]]:
    """Raises SearchError if there is none."""
    if found := [(trial.point, trial.result) for trial in trials if trial.result is not None]:
        return found
    raise SearchError(
        f"every trial failed. The first said: {trials[0].error}" if trials else "there is nothing to try"
    )


@contextmanager
def open_study(
    folder: str | os.PathLike[str],
    workers: int | None = None,
    scheduler: str | None = None,
    replace: bool = False,
) -> Iterator[Study]:
    path = Path(folder) / JOURNAL
    check_writable(path, replace=replace, own_mark=_MARK)
    with ExitStack() as stack:
        running = stack.enter_context(pool(workers, scheduler))
        text = path.read_text("utf-8", "replace") if path.exists() else ""
        if not text.startswith(_MARK):
            write_text(path, text := f"{_MARK}{_VERSION}}}\n", replace=True)
        if not text.startswith(f"{_MARK}{_VERSION}}}"):
            raise bad_input("is from a later railwright", str(path), "Upgrade, or choose another folder.")
        journal = stack.enter_context(path.open("a", encoding="utf-8"))
        if not text.endswith("\n"):  # killed in the middle of a line
            journal.write("\n")
        try:
            yield Study(journal, dict(_entries(text)), running)
        except WorkersLost as error:
            raise SearchError(f"{error}. Finished trials are kept in {path}: run it again to go on") from None


def _entries(text: str) -> Iterator[tuple[str, Any]]:
    for line in text.split("\n")[1:]:
        try:
            entry = json.loads(line)
            yield entry["key"], dict(entry["result"])
        except (ValueError, LookupError, TypeError):
            continue  # it is simply run again


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=_plain).encode()).hexdigest()[:32]


def _plain(value: object) -> object:
    if isinstance(value, Cluster):
        named = [value.fabric.cables, *(value.job.sync.partners if value.job else ())]
        contents = [
            hashlib.sha256(Path(f).read_bytes()).hexdigest() for f in named if f and Path(f).is_file()
        ]
        return [value.model_dump_json(warnings=False), contents]
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    raise TypeError(f"a study cannot share a {type(value).__name__}")
