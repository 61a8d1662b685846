"""Reads the host in threads of its own, so that a driver or a tool that hangs holds up nothing else."""

import logging
import resource
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice

import numpy as np

from railwright.errors import printable
from railwright.facts.base import Event, Fact, Origin
from railwright.watch.agent.events import KernelLog
from railwright.watch.agent.machine import Machine
from railwright.watch.agent.nics import Nics
from railwright.watch.agent.reporter import Reporter
from railwright.watch.agent.surveys import Surveys

_log = logging.getLogger("railwright.watch")
_MOST_FACTS = 1000
STUCK_S = 30.0
# A tool that is stuck in a driver cannot be killed, so each try leaves a process behind.
_AFTER_HANG_S = 600.0


def _cpu_s() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.thread_time() + children.ru_utime + children.ru_stime


class Sensors:
    """The three `read` methods may each run in a thread. None raises."""

    def __init__(self, machine: Machine, interval_s: float) -> None:
        self._machine, self._interval_s = machine, interval_s
        self._nics, self._kernel = Nics(machine), KernelLog(machine)
        self._surveys = Surveys(machine, self._nics)
        self._facts: dict[str, Sequence[Fact]] = {}
        self._sent: dict[str, Sequence[Fact]] = {}
        self._troubles: dict[str, Event] = {}
        self._began_s: dict[str, float] = {}
        self._due_s: dict[str, float] = {}
        self._allowed_s: dict[str, float] = {}
        self._surveyed_ports = self._nics.ports
        self._logged: set[str] = set()
        self._has_reported, self._has_read = threading.Event(), threading.Event()

    def read_nics(self, now_s: float) -> None:
        with self._trying("the NICs"):
            self._began_s["the NICs"] = now_s
            self._nics.read(now_s)
        del self._began_s["the NICs"]

    def read_kernel(self, now_s: float) -> None:
        with self._trying("the kernel's log"):
            self._facts["kernel"] = self._kernel.read(now_s)

    def read_surveys(self, now_s: float) -> None:
        """Those that are due."""
        if self._surveyed_ports is not (ports := self._nics.ports):
            self._surveyed_ports = ports
            self._due_s |= {survey.topic: now_s for survey in self._surveys.all if survey.follows_ports}
        for survey in self._surveys.all:
            topic = survey.topic
            if now_s < max(self._due_s.get(topic, now_s), self._allowed_s.get(topic, now_s)):
                continue
            start_s = _cpu_s()
            with self._trying(topic):
                self._facts[topic] = list(islice(survey.read(now_s), _MOST_FACTS))
            # A stand-in's files cost little, and whoever changes one wants to see it.
            period_s = (
                survey.period_s if self._machine.is_real else min(survey.period_s, 5 * self._interval_s)
            )
            self._due_s[topic] = now_s + period_s
            if topic in self._troubles and self._troubles[topic].name == "source_hangs":
                self._allowed_s[topic] = now_s + _AFTER_HANG_S
            elif self._machine.is_real:
                self._allowed_s[topic] = now_s + (_cpu_s() - start_s) / survey.core_share

    def publish(self, reporter: Reporter, now_s: float) -> None:
        """What was last read. It does not wait."""
        totals = self._nics.totals | self._surveys.npu_totals.at(now_s)
        reporter.set_counters(list(totals), np.fromiter(totals.values(), np.int64, len(totals)))
        blind = [*self._nics.blind_spots, *self._troubles.copy().values()]
        blind += (
            _trouble("source_hangs", source, f"the driver has not answered for {STUCK_S:g} s")
            for source, began_s in self._began_s.copy().items()
            if now_s - began_s > STUCK_S
        )
        for topic, facts in (self._facts | {"ports": self._nics.ports, "blind spots": blind}).items():
            if facts != self._sent.get(topic):
                self._sent[topic] = facts
                reporter.set_facts(topic, facts)
        words = {event.at.text for event in blind}
        for new in sorted(words - self._logged):
            _log.warning("%s", printable(new))
        self._logged = words
        self._has_reported.set()

    @contextmanager
    def reading(self) -> Iterator[None]:
        """In the background. The threads are daemons, since one may be stuck for good."""
        stop = threading.Event()

        def nics() -> None:
            self.read_nics(time.monotonic())
            if not self._has_read.is_set() and not self._nics.places and not self._machine.npus():
                _log.warning("%s", printable(f"There is no NIC in {self._machine.sysfs} so far."))
            self._has_read.set()
            # One reading for each report, and shortly before it: otherwise rates would beat.
            self._has_reported.wait(self._interval_s)
            self._has_reported.clear()

        def surveys() -> None:
            self._has_read.wait(STUCK_S)
            self.read_surveys(time.monotonic())

        repeat(nics, 0.8 * self._interval_s, stop)
        repeat(surveys, 2 * self._interval_s, stop)
        repeat(lambda: self.read_kernel(time.monotonic()), 2 * self._interval_s, stop)
        try:
            yield
        finally:
            stop.set()

    @contextmanager
    def _trying(self, source: str) -> Iterator[None]:
        try:
            yield
        except TimeoutError as error:
            self._troubles[source] = _trouble("source_hangs", source, str(error))
        except Exception as error:  # whatever a tool prints, the other sources go on
            self._troubles[source] = _trouble("source_fails", source, f"{type(error).__name__}: {error}")
        else:
            self._troubles.pop(source, None)


def _trouble(name: str, source: str, reason: str) -> Event:
    return Event(
        Origin("the agent", 0, f"Cannot read {source}: {reason[:200]}.", ""), name, {"source": source}
    )


def repeat(work: Callable[[], None], pause_s: float, stop: threading.Event) -> None:
    def run() -> None:
        work()
        while not stop.wait(pause_s):
            work()

    threading.Thread(target=run, daemon=True).start()
