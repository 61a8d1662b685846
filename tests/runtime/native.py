"""Builds the native test driver in driver/, and writes the plans that it runs."""

import fcntl
import hashlib
import itertools
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from railwright.collectives.algorithms import ALGORITHMS, build_schedule
from railwright.collectives.layout import Layout
from railwright.collectives.schedule import has_blocks
from railwright.runtime.program import compile_program, task_rows

if sys.platform != "linux":
    pytest.skip("the runtime needs Linux", allow_module_level=True)

ROOT = Path(__file__).resolve().parents[2]
SANITIZERS = {"thread": "thread", "address": "address,undefined"}
# The bound on an allocation is what shows that a false length is never believed.
_OPTIONS = "halt_on_error=1:max_allocation_size_mb=16"
ENVIRONMENT = {"ASAN_OPTIONS": _OPTIONS, "TSAN_OPTIONS": _OPTIONS}
_FLAGS = "-std=c++20 -Og -g1 -D_GLIBCXX_ASSERTIONS -fno-sanitize-recover=all -pthread"


def built_driver(sanitizer):
    """It is built again only when a source has changed."""
    if not shutil.which("c++"):
        pytest.skip("needs a C++ compiler")
    folders = [ROOT / "native/transport", ROOT / "tests/runtime/driver"]
    files = sorted(path for folder in folders for path in folder.rglob("*.?pp") if path.stem != "bindings")
    command = ["c++", *_FLAGS.split(), f"-fsanitize={SANITIZERS[sanitizer]}", f"-I{ROOT / 'native'}"]
    digest = hashlib.sha256(b"".join([str(command).encode(), *map(Path.read_bytes, files)])).hexdigest()
    program = ROOT / "build/driver" / sanitizer
    program.parent.mkdir(parents=True, exist_ok=True)
    with program.with_suffix(".digest").open("a+") as stamp:
        fcntl.flock(stamp, fcntl.LOCK_EX)
        stamp.seek(0)
        if stamp.read() != digest:
            stamp.truncate(0)
            # As one unit, since most of the time would go on reading the same headers for each file.
            unit = "".join(f'#include "{path}"\n' for path in files if path.suffix == ".cpp")
            subprocess.run([*command, "-xc++", "-", "-o", program, "-ldl"], input=unit, text=True, check=True)
            stamp.write(digest)
    return program


def write_plans(path, sizes_bytes):
    """Every algorithm of every collective, on 2 to 4 ranks, taking the sizes in turn."""
    cases = [("all_reduce", "ring", ranks, size, False) for ranks in (2, 3, 4) for size in (4004, 2**20)]
    sizes, places = itertools.cycle(sizes_bytes), itertools.cycle([True, False])
    for ranks, (name, algorithm) in itertools.product((2, 3, 4), ALGORITHMS.items()):
        for collective in algorithm.collectives:
            if algorithm.can_run(collective, _layout(ranks, collective)):
                in_place = collective in ("all_reduce", "reduce", "broadcast") and next(places)
                cases.append((collective, name, ranks, next(sizes), in_place))
    path.write_text("".join(f"{line}\n" for case in cases for line in _lines(*case)))
    return path


def _layout(ranks, collective):
    node_ranks = 2 if ranks == 4 else 1
    root = ranks - 1 if collective in ("reduce", "broadcast") else 0
    return Layout(ranks, node_ranks=node_ranks, domain_ranks=node_ranks, root=root)


def _lines(collective, algorithm, ranks, size_bytes, in_place):
    schedule = build_schedule(collective, algorithm, _layout(ranks, collective))
    if schedule.actors != ranks:  # it needs switches that reduce
        return
    items = size_bytes // 4 // (ranks if has_blocks(collective) else 1)
    yield f"{collective} {algorithm} {ranks} {schedule.root} {items} {int(in_place)}"
    for rank in range(ranks):
        program = compile_program(schedule, rank, in_place=in_place)
        for table in (task_rows(program, items, 4), program.order):
            yield " ".join(map(str, [table.size, *table.ravel().tolist()]))
