"""Where trials run: in this process, on this machine's cores, or on a Dask cluster."""

import logging
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, wait
from contextlib import AbstractContextManager, ExitStack, contextmanager
from itertools import islice
from typing import Any

from railwright import progress
from railwright.errors import InputError, bad_input, quoted
from railwright.extras import extra
from railwright.tuning.processes import can_fork, processes, usable_cores

Point = dict[str, Any]
Measure = Callable[[Any, Point], dict[str, Any]]
"""A function at the top of a module. It gets what all trials share and one point, and returns JSON."""
Answer = tuple[dict[str, Any] | None, str]
"""A result, or why there is none."""
Pool = Callable[[Measure, Any, Sequence[Point]], Iterator[tuple[int, Answer]]]
"""It yields each point's place and answer, as they finish."""

_CONNECT_S = 10


class WorkersLost(RuntimeError):
    pass


def attempt(measure: Measure, shared: Any, point: Point) -> Answer:
    with progress.listening(lambda task, share_done: None):
        try:
            return measure(shared, point), ""
        except InputError as error:
            return None, " ".join(map(str, error.problems))
        except Exception as error:  # one trial must not end the search
            return None, f"{type(error).__name__}: {error}"


def pool(workers: int | None, scheduler: str | None) -> AbstractContextManager[Pool]:
    if workers is not None and not 1 <= workers <= 1024:
        raise bad_input(f"{workers} is not from 1 to 1,024", "--workers")
    if scheduler and workers:
        raise bad_input("the scheduler has its own workers", "--workers", "Give one of the two.")
    return _dask(scheduler) if scheduler else _local(workers)


@contextmanager
def _local(workers: int | None) -> Iterator[Pool]:
    count, stack, executors = workers or usable_cores(), ExitStack(), list[Executor]()

    def run(measure: Measure, shared: Any, points: Sequence[Point]) -> Iterator[tuple[int, Answer]]:
        if count == 1 or (len(points) == 1 and not executors):
            yield from ((i, attempt(measure, shared, point)) for i, point in enumerate(points))
            return
        if not executors:
            executors.append(stack.enter_context(processes(count)))
        waiting, running = iter(enumerate(points)), dict[Any, int]()
        try:
            while True:
                for i, point in islice(waiting, 2 * count - len(running)):
                    running[executors[0].submit(attempt, measure, shared, point)] = i
                if not running:
                    return
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    yield running.pop(future), future.result()
        except BrokenExecutor:
            raise WorkersLost(
                "a worker was killed, perhaps for lack of memory; try fewer --workers"
            ) from None

    with stack:
        if count > 1 and can_fork():  # now, since a progress bar will bring a thread
            executors.append(stack.enter_context(processes(count)))
        yield run


@contextmanager
def _dask(address: str) -> Iterator[Pool]:
    dask = extra("distributed", "tune")
    logging.getLogger("distributed").setLevel(logging.ERROR)
    remedy = "Write it like tcp://host:8786."
    if not re.fullmatch(r"((tcp|tls)://)?([\w.-]+|\[[\da-fA-F:]+\]):\d{1,5}", address, re.ASCII):
        raise bad_input(f"{quoted(address)} is not an address", "--scheduler", remedy)
    try:
        client = dask.Client(address, timeout=_CONNECT_S, set_as_default=False)
    except (OSError, ValueError):
        raise bad_input(f"no Dask scheduler answers at {quoted(address)}", "--scheduler", remedy) from None

    def run(measure: Measure, shared: Any, points: Sequence[Point]) -> Iterator[tuple[int, Answer]]:
        if not client.nthreads():
            progress.warn("The Dask scheduler has no workers yet. Waiting for one.")
        futures = {client.submit(attempt, measure, shared, p, pure=False): i for i, p in enumerate(points)}
        for future in dask.as_completed(futures, loop=client.loop):
            try:
                answer = future.result()
            except Exception as error:  # Dask has tried other workers already
                raise WorkersLost(f"the Dask cluster gave up ({type(error).__name__})") from None
            yield futures[future], answer

    with client:
        yield run
