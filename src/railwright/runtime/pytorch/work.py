"""Calls that are under way, as PyTorch's Work objects and futures."""

import queue
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any, Protocol

import torch
import torch.distributed as dist

from railwright.runtime.buffers import Array

Step = Callable[[], object]


class Pending(Protocol):
    """The communicator's Handle is one."""

    def done(self) -> bool: ...
    def wait(self, timeout_s: float | None = None) -> object: ...


class Worker:
    """Does steps in order, on a thread that starts with the first. A step must not raise."""

    def __init__(self) -> None:
        self._steps: queue.SimpleQueue[Step | None] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self._changing = threading.Lock()
        self._is_stopped = False

    @property
    def is_calling(self) -> bool:
        return threading.current_thread() is self._thread

    def add(self, step: Step) -> None:
        with self._changing:
            if not self._is_stopped:
                if self._thread is None:
                    self._thread = threading.Thread(target=self._serve, name="railwright-torch", daemon=True)
                    self._thread.start()
                self._steps.put(step)
                return
        step()  # on a closed group it fails at once

    def stop(self) -> None:
        with self._changing:
            self._is_stopped = True
            self._steps.put(None)
        if self._thread and not self.is_calling:
            self._thread.join()

    def _serve(self) -> None:
        while step := self._steps.get():
            step()
            del step  # it holds tensors


class Work(dist.Work):  # type: ignore[misc]
    """Whichever thread first finds the transfers done runs `finish`, which puts their results in place."""

    def __init__(
        self, parts: Sequence[Pending], outputs: list[Array], finish: Step | None, worker: Worker | None
    ) -> None:
        """The worker completes futures. Without one, as messages end in any order, each gets a thread."""
        super().__init__()
        self._parts, self._outputs, self._finish, self._worker = parts, outputs, finish, worker
        self._error: Exception | None = None
        self._future: Any = None
        self._is_over = False
        self._finishing = threading.Lock()

    def wait(self, timeout: timedelta | None = None) -> bool:
        timeout_s = timeout.total_seconds() if timeout else 0  # PyTorch says "no limit" by 0 or less
        if not self.settle(timeout_s if timeout_s > 0 else None):
            raise dist.DistBackendError(f"The call is not done after {timeout_s:g} s.")
        if self._error:
            raise self._error
        return True

    def synchronize(self) -> None:
        self.wait()

    def is_completed(self) -> bool:
        return self.settle(0)

    def is_success(self) -> bool:
        return self.exception() is None

    def exception(self) -> Exception | None:
        self.settle(0)
        return self._error

    def result(self) -> list[Array]:
        self.wait()
        return self._outputs

    def get_future(self) -> Any:
        if self._future is None:
            over = torch.futures.Future()
            # C++ callers such as DDP see an error only if a callback raises it, and not by set_exception.
            outcome: list[Work] = [self]
            self._future = over.then(lambda _: outcome.pop().result())

            def complete() -> None:
                self.settle()
                over.set_result(None)

            # A callback that waits for a call of its own, as PowerSGD's does, would block its worker.
            if self._is_over or (self._worker and self._worker.is_calling):
                complete()
            elif self._worker:
                self._worker.add(complete)
            else:
                threading.Thread(target=complete, name="railwright-torch", daemon=True).start()
        return self._future

    def settle(self, timeout_s: float | None = None) -> bool:
        """Whether the call is over, well or badly, within that time."""
        if self._is_over:
            return True
        started = time.monotonic()
        # This mode may write to any tensor: one that needs a gradient, or one that was made in this mode.
        with torch.inference_mode():
            for part in self._parts:
                if timeout_s != 0:
                    with suppress(Exception):  # it is raised again below
                        part.wait(timeout_s and max(0, started + timeout_s - time.monotonic()))
                if not part.done():
                    return False
            with self._finishing:
                if not self._is_over:
                    self._conclude()
        return True

    def _conclude(self) -> None:
        try:
            for part in self._parts:
                part.wait()
            if self._finish:
                self._finish()
                if self._outputs and not self._outputs[0].is_cpu:
                    torch.accelerator.current_stream(self._outputs[0].device).synchronize()
        except Exception as error:
            self._error = error
        self._parts, self._finish, self._is_over = (), None, True


class _Finished(Work):
    def wait(self, timeout: timedelta | None = None) -> bool:
        return True


FINISHED = _Finished((), [], None, None)
"""What every blocking call returns. None would do for Python, but a caller in C++ would crash on it."""
FINISHED.settle()
