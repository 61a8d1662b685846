"""Worker processes on this machine, which end with the search however that ends."""

import os
import signal
import threading
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

_IDLE_S = 20


def usable_cores() -> int:
    import loky  # it knows a container's limit

    return int(loky.cpu_count())


def processes(count: int) -> AbstractContextManager[Executor]:
    """A fork is ready at once, where a new interpreter spends most of a second on imports."""
    return _forked(count) if can_fork() else _fresh(count)


def can_fork() -> bool:
    """Only on Linux, and with no other thread: a lock that one held would stay shut in the copy."""
    with suppress(OSError):
        return len(list(Path("/proc/self/task").iterdir())) == 1
    return False


@contextmanager
def _forked(count: int) -> Iterator[Executor]:
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    watched, held = os.pipe()
    executor = ProcessPoolExecutor(count, get_context("fork"), _follow_parent, (watched, held))
    try:
        executor.submit(int)  # the first task starts all workers
        yield executor
    finally:
        os.close(held)
        executor.shutdown()
        os.close(watched)


def _follow_parent(watched: int, held: int) -> None:
    """The pipe ends when the parent closes it or is killed, and this worker with it, even within a trial."""

    def leave() -> None:
        os.read(watched, 1)
        os._exit(0)

    os.close(held)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to report
    threading.Thread(target=leave, daemon=True).start()


@contextmanager
def _fresh(count: int) -> Iterator[Executor]:
    # Unlike the standard library's pool, loky's does not run a user's script again in each worker.
    import loky

    executor = loky.ProcessPoolExecutor(count, timeout=_IDLE_S, env={"OPENBLAS_NUM_THREADS": "1"})
    try:
        yield executor
    finally:
        executor.shutdown(kill_workers=True)
