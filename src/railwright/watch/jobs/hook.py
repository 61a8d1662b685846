"""The few lines in a training script that let the host's agent see the rank."""

import atexit
import base64
import logging
import os
import random
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from railwright.errors import bad_input, quoted
from railwright.watch.jobs import messages
from railwright.watch.jobs.line import Line
from railwright.watch.jobs.recorders import Json, OwnRecorder, TorchRecorder, torch_recorders
from railwright.watch.jobs.timeline import Mark, Timeline

_log = logging.getLogger("railwright.watch")
_SAMPLE_S = (0.01, 0.1)
_STALL_S = 2.0
# Each kind of look at the recorder takes at most one part in so many of the time.
_THRIFT = 200


def watch_job(
    name: str | None = None,
    *,
    rank: int | None = None,
    size: int | None = None,
    socket: str | os.PathLike[str] | None = None,
) -> "JobWatch":
    """Report this rank to the host's agent. Call it after `init_process_group`, and `step()` after each step.

    Bad arguments raise InputError. Nothing that happens later raises, and an agent need not be there.
    """
    if rank is None or size is None:
        found = _place()
        rank, size = found[0] if rank is None else rank, found[1] if size is None else size
    if not (isinstance(rank, int) and isinstance(size, int) and 0 <= rank < size <= messages.MAX_RANKS):
        raise bad_input(f"there is no rank {quoted(rank)} in a job of {quoted(size)}", "watch_job")
    name = _launchers_name() if name is None else name
    if not (isinstance(name, str) and 0 < len(name) <= messages.MAX_NAME_LENGTH and name.isprintable()):
        problem = f"{quoted(name)} is no name of 1 to {messages.MAX_NAME_LENGTH} printable characters"
        raise bad_input(problem, "watch_job")
    path = socket or os.environ.get("RAILWRIGHT_JOB_SOCKET") or messages.DEFAULT_SOCKET
    return JobWatch(name, rank, size, Path(path).absolute())


def _place() -> tuple[int, int]:
    dist = sys.modules.get("torch.distributed")
    if dist and dist.is_available() and dist.is_initialized():
        return dist.get_rank(), dist.get_world_size()
    from railwright.runtime.launching.environment import place

    return (found.rank, found.size) if (found := place()) else (0, 1)


def _launchers_name() -> str:
    variables = os.environ
    if job := variables.get("SLURM_JOB_ID"):
        name = f"slurm-{job}"
    elif variables.get("TORCHELASTIC_RUN_ID", "none") != "none":  # which is torchrun's default
        name = variables["TORCHELASTIC_RUN_ID"]
    else:
        name = Path(sys.argv[0]).stem or "job"
        if address := variables.get("MASTER_ADDR"):
            name += f"@{address}:{variables.get('MASTER_PORT', '')}"
    return "".join(filter(str.isprintable, name))[: messages.MAX_NAME_LENGTH] or "job"


class JobWatch:
    def __init__(self, name: str, rank: int, size: int, path: Path) -> None:
        self.name, self.rank, self.size = name, rank, size
        self.steps = 0
        self.membership: dict[str, Any] | None = None
        """The latest that the controller has published for the job. It stays while the agent is away."""
        self._timeline, self._line, self._own = Timeline(), Line(path), OwnRecorder()
        self._recorders: list[TorchRecorder] = []
        self._stepped_ns, self._is_marking, self._pid = time.time_ns(), False, os.getpid()
        self._sizes_due_step, self._sizes_due_s = 4, 0.0
        self._recorded_ns: int | None = None
        """The start of the stall whose record the agent has."""
        self._failed: set[str] = set()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="railwright-watch", daemon=True)
        self._thread.start()
        atexit.register(self._exit)

    def step(self) -> None:
        """A step has ended."""
        self.steps += 1
        self._stepped_ns = now_ns = time.time_ns()
        self._timeline.ends.append((self.steps, now_ns))

    @contextmanager
    def span(self, name: str) -> Iterator[None]:
        """Mark a part of the step, such as "data". One inside another counts for the outer one."""
        if self._is_marking:
            yield
            return
        self._is_marking, start_ns = True, time.time_ns()
        try:
            yield
        finally:
            self._is_marking = False
            self._timeline.marks.append(Mark(start_ns, time.time_ns(), name))

    def close(self) -> None:
        """The rank has finished. The end of the program does this too."""
        self._stop(is_finished=True)

    def _exit(self) -> None:
        self._stop(is_finished=not hasattr(sys, "last_value"))  # which an uncaught exception leaves

    def _stop(self, is_finished: bool) -> None:
        if os.getpid() != self._pid or self._closing.is_set():  # a forked loader is not the rank
            return
        atexit.unregister(self._exit)
        self._closing.set()
        self._thread.join(1.0)
        if not self._thread.is_alive():
            if is_finished:
                self._line.send(self._heading() | {"is_finished": True})
            self._line.close()

    def _run(self) -> None:
        due_s, pause_s = 0.0, 0.0
        jitter = random.Random()  # so that samples do not beat with the steps; the job's seed is left alone
        while not self._closing.wait(pause_s):
            began_s = time.thread_time()
            self._guarded(self._sample)
            cost_s = time.thread_time() - began_s
            if time.monotonic() >= due_s:
                due_s = time.monotonic() + messages.SEND_EVERY_S
                self._guarded(self._report)
            pause_s = min(max(self._timeline.usual_step_s / 100, _SAMPLE_S[0]), _SAMPLE_S[1])
            pause_s = max(pause_s, cost_s * _THRIFT / 2) * jitter.uniform(0.5, 1.5)
            is_sampling = self._line.is_open and self._recorders
            pause_s = min(pause_s, messages.SEND_EVERY_S) if is_sampling else messages.SEND_EVERY_S

    def _guarded(self, work: Callable[..., Any], *arguments: Any) -> Any:
        """The recorders are private to PyTorch. If they change, the steps are still worth reporting."""
        try:
            return work(*arguments)
        except Exception as error:
            if work.__name__ not in self._failed:
                self._failed.add(work.__name__)
                _log.warning("railwright's watch of this job is incomplete: %r", error)
            return None

    def _sample(self) -> None:
        for recorder in self._recorders:
            self._timeline.add(recorder.sample(time.time_ns(), self._stepped_ns))
        # Every rank reads its sizes at the same steps, or else a large job would always wait for one.
        if self.steps >= self._sizes_due_step and self._line.is_open:
            self._sizes_due_step = min(1 << self.steps.bit_length(), (self.steps // 1024 + 1) * 1024)
            if time.monotonic() >= self._sizes_due_s:
                began_s = time.thread_time()
                edges_ns = [*self._timeline.edges_ns, *(end_ns for _, end_ns in self._timeline.ends.copy())]
                for recorder in self._recorders:
                    recorder.learn_sizes(edges_ns[-6:])
                self._sizes_due_s = time.monotonic() + (time.thread_time() - began_s) * _THRIFT

    def _heading(self) -> Json:
        place = {"job": self.name, "rank": self.rank, "size": self.size}
        return {"version": messages.VERSION, **place, "steps": self.steps}

    def _report(self) -> None:
        recorders = self._recorders = self._recorders or torch_recorders()
        timeline, now_ns = self._timeline, time.time_ns()
        self._guarded(self._sample)
        timeline.add(self._guarded(self._own.read, now_ns) or ())
        moved_ns = max(self._stepped_ns, self._own.moved_ns, *(each.moved_ns for each in recorders))
        stalled_s = max(0.0, (now_ns - moved_ns) / 1e9)
        is_waiting = self._own.is_busy or any(each.busy_group is not None for each in recorders)
        steps = timeline.steps(
            now_ns,
            sum(each.step_bytes for each in recorders),
            sum(each.step_calls for each in recorders),
            messages.is_traced_rank(self.rank, self.size),
        )
        message = self._heading() | {"stalled_s": stalled_s, "waiting_s": stalled_s if is_waiting else 0.0}
        message["finished_steps"] = steps
        if not self._line.is_open:
            self._recorded_ns = None
        is_stalled = stalled_s > max(_STALL_S, 2 * timeline.usual_step_s)
        if is_stalled and self._line.is_open and self._recorded_ns != moved_ns:
            message["flight_record"] = base64.b64encode(self._guarded(self._record) or b"").decode()
        if self._line.send(message) and "flight_record" in message:
            self._recorded_ns = moved_ns
        if answer := self._line.receive():
            self.membership = answer["membership"]

    def _record(self) -> bytes:
        found = [each.record() for each in self._recorders]
        found = [(stuck_in, dump) for stuck_in, dump in found if dump["entries"]]
        found += filter(None, [self._own.record()])
        packed = messages.pack_record("".join(stuck_in for stuck_in, _ in found), [dump for _, dump in found])
        return packed if found and len(packed) <= messages.MAX_RECORD_BYTES else b""
