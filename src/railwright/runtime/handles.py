"""Calls that have been started, and go on in the background."""

import math
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING

from railwright._transport import Job
from railwright.errors import bad_input, quoted
from railwright.runtime.buffers import Array, Buffer, assign, may_overlap

if TYPE_CHECKING:
    from railwright.runtime.group import Group


class Handle:
    """A call that is under way. Its buffers must be left alone until it is done."""

    def __init__(self, group: "Group", job: Job, source: Buffer, target: Buffer, out: Array) -> None:
        self._group, self._job, self._out = group, job, out
        self._buffers: tuple[Buffer, Buffer] | None = (source, target)
        self._finishing = threading.Lock()

    def done(self) -> bool:
        """Whether `wait` would return, or raise, at once."""
        if not self._job.is_over:
            return False
        with self._finishing:
            if buffers := self._buffers:
                self._buffers = None
                try:
                    if not self._job.has_failed and buffers[1].memory is not self._out:
                        assign(self._out, buffers[1].memory)
                finally:
                    self._group.under_way.discard(self)
        return True

    def wait(self, timeout_s: float | None = None) -> Array:
        """Gives the call's output. After a TimeoutError the call goes on, and may be waited for again."""
        if timeout_s is not None and not (isinstance(timeout_s, int | float) and timeout_s >= 0):
            raise bad_input(f"timeout_s is {quoted(timeout_s)}", remedy="Give a number of seconds, or None.")
        if not self._settle(math.inf if timeout_s is None else timeout_s):
            raise TimeoutError(f"The call is not done after {timeout_s:g} s.")
        if self._job.has_failed:
            raise self._group.error()
        return self._out

    def _settle(self, timeout_s: float) -> bool:
        if not self._job.is_over:
            self._group.require_open()
            self._group.engine.wait(self._job, timeout_s)
        return self.done()


class UnderWay:
    """A group's handles. A caller may drop one, so they are held here, and with them their buffers."""

    def __init__(self) -> None:
        self.copying_back: dict[Handle, None] = {}
        """Those that work on a copy, since their output is not contiguous."""
        self._handles: dict[Handle, None] = {}
        self._sweep_at = 0

    def __iter__(self) -> Iterator[Handle]:
        return iter(list(self._handles))

    def add(self, handle: Handle, *, copies_back: bool) -> None:
        self._handles[handle] = None
        if copies_back:
            self.copying_back[handle] = None
        if len(self._handles) > self._sweep_at:
            self.sweep()

    def discard(self, handle: Handle) -> None:
        self._handles.pop(handle, None)
        self.copying_back.pop(handle, None)

    def sweep(self) -> None:
        for handle in self:
            handle.done()
        self._sweep_at = 2 * len(self._handles)

    def finish_writing(self, array: Array, *, copies_only: bool) -> bool:
        """Waits for the calls whose output may be this array, and says whether there were any.

        Copies are made and put back by the caller's thread, so they are outside the order of the calls.
        """
        handles = list(self.copying_back if copies_only else self._handles)
        writers = [handle for handle in handles if may_overlap(handle._out, array)]
        for handle in writers:
            handle._settle(math.inf)
        return bool(writers)
