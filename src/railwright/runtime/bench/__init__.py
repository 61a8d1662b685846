"""Times and checks the runtime's collectives, as nccl-tests does NCCL's."""

from collections.abc import Iterable

from railwright.errors import bad_input, quoted
from railwright.runtime.bench.local import local_group
from railwright.runtime.bench.options import read_options
from railwright.runtime.bench.running import BenchResults, Watcher, run
from railwright.runtime.communicator import connect
from railwright.runtime.launchers import has_launcher
from railwright.runtime.settings import read_settings

MAX_LOCAL_RANKS = 512


def bench_collective(
    collective: str = "all_reduce",
    sizes: Iterable[int | str] | int | str = "32M",
    *,
    ranks: int | None = None,
    datatype: str = "float",
    op: str = "sum",
    root: int | str = 0,
    algorithm: str | None = None,
    iters: int = 20,
    warmup_iters: int = 1,
    agg_iters: int = 1,
    run_cycles: int = 1,
    check: int = 1,
    blocking: int = 0,
    average: int = 1,
    watcher: Watcher | None = None,
    **settings: object,
) -> BenchResults:
    """Measure a collective on host memory. The options are nccl-tests', and the settings `connect`'s.

    Under a launcher every rank calls this. With none, it starts `ranks` on this host: two by default.
    """
    counts = {"iters": iters, "warmup_iters": warmup_iters, "agg_iters": agg_iters, "run_cycles": run_cycles}
    counts |= {"check": check, "blocking": blocking, "average": average}
    options = read_options(collective, sizes, datatype, op, root, algorithm, **counts)
    read_settings(settings)  # before any process starts
    if has_launcher():
        if ranks is not None:
            raise bad_input("the launcher has started the ranks already", "ranks", "Leave it out.")
        with connect(None, None, None, **settings) as group:
            return run(group, options, watcher)
    ranks = 2 if ranks is None else ranks
    if not isinstance(ranks, int) or not 1 <= ranks <= MAX_LOCAL_RANKS:
        raise bad_input(f"{quoted(ranks)} is not a number from 1 to {MAX_LOCAL_RANKS}", "ranks")
    with local_group(ranks, options, settings) as group:
        return run(group, options, watcher)
