"""One run of the user's own measuring command."""

import contextlib
import json
import os
import shlex
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from railwright.cluster.model import Cluster
from railwright.errors import bad_input, quoted
from railwright.evidence.reading import parse_bytes
from railwright.facts.job import Benchmark
from railwright.tuning.congestion.knobs import keys_of
from railwright.tuning.outcome import write_overlay
from railwright.tuning.workers import Measure, Point

_TAIL_BYTES = 4 << 20
_GRACE_S = 5


@dataclass(frozen=True)
class Command:
    cluster: Cluster
    words: tuple[str, ...]


def command_words(command: str | Sequence[str]) -> tuple[str, ...]:
    try:
        words = tuple(shlex.split(command) if isinstance(command, str) else map(str, command))
    except ValueError as error:
        raise bad_input(f"cannot be split into words ({error})", "--measure", "Check its quotes.") from None
    if not words or not shutil.which(words[0]):
        message = f"there is no program {quoted(words[0] if words else '')}"
        raise bad_input(message, "--measure", "Give its path, and make it executable. No shell is used.")
    return words


def measuring(timeout_s: float) -> Measure:
    """The time-out is no input of a trial, so that raising it keeps those that finished."""

    def measure(command: Command, point: Point) -> dict[str, Any]:
        return _run(command, point, timeout_s)

    return measure


def _run(command: Command, point: Point, timeout_s: float) -> dict[str, Any]:
    settings = point["settings"]
    with (
        tempfile.TemporaryDirectory() as folder,
        tempfile.TemporaryFile() as out,
        tempfile.TemporaryFile() as err,
    ):
        overlay = write_overlay(Path(folder, "trial.yaml"), "One trial.", keys_of(command.cluster, settings))
        told = settings | {"overlay": overlay, "seed": point["seed"]}
        environment = os.environ | {f"RAILWRIGHT_{name.upper()}": str(value) for name, value in told.items()}
        # Files, since a child that lingers would hold a pipe open; and a group, to end a launcher's children.
        process = subprocess.Popen(
            command.words,
            stdin=subprocess.DEVNULL,
            stdout=out,
            stderr=err,
            env=environment,
            start_new_session=True,
        )
        try:
            process.wait(timeout_s)
        except subprocess.TimeoutExpired:
            raise bad_input(f"the command took over {timeout_s:g} s", remedy="See --timeout.") from None
        finally:
            if process.returncode is None:
                _end(process)
        if process.returncode:
            raise bad_input(f"the command exited with {process.returncode}: {_last_line(_tail(err))[:300]!r}")
        return _result(_tail(out))


def _end(process: "subprocess.Popen[bytes]") -> None:
    """SIGTERM first, so that a script can put the settings back."""
    with contextlib.suppress(ProcessLookupError, PermissionError, subprocess.TimeoutExpired):
        os.killpg(process.pid, signal.SIGTERM)
        process.wait(_GRACE_S)
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def _tail(file: IO[bytes]) -> bytes:
    file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
    return file.read()


def _last_line(output: bytes) -> str:
    return output.decode(errors="replace").strip().rpartition("\n")[2]


def _result(output: bytes) -> dict[str, Any]:
    try:
        said = json.loads(_last_line(output))
    except (ValueError, RecursionError):
        runs = [fact for fact in parse_bytes(output, "output").facts if isinstance(fact, Benchmark)]
        rows = [row for run in runs for row in run.rows]
        if any(row.wrong for row in rows):
            raise bad_input("nccl-tests found wrong values") from None
        said = max(rows, key=lambda row: row.size_bytes).time_us if rows else None
    said = said if isinstance(said, dict) else {"time_us": said}
    counters = {name: said[name] for name in ("pfc_pauses", "drops") if name in said}
    numbers: list[Any] = [said.get("time_us"), *counters.values()]
    if not all(type(n) in (int, float) and 0 <= n < 1e30 for n in numbers) or not said["time_us"]:
        remedy = 'Print microseconds, {"time_us": 950, "pfc_pauses": 12}, or the table of nccl-tests.'
        raise bad_input(f"the command's output ends in {quoted(_last_line(output))}", remedy=remedy)
    return {"time_us": said["time_us"], "counters": counters}
