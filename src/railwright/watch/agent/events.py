"""Things that happen at a moment: the kernel's Xids, and PCIe errors. Each is reported for a while."""

import os
import re
import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from railwright.evidence.collector import read
from railwright.evidence.logs import Log
from railwright.facts.base import Event, Origin
from railwright.watch.agent.machine import Machine
from railwright.watch.agent.totals import Totals

KEPT_S = 600.0
_MOST_KEPT, _MOST_KINDS, _MOST_READS = 1000, 50, 20_000
_KERNEL_EVENTS = ("xid", "sxid", "off_the_bus")
# Documentation/ABI/testing/dev-kmsg. Priorities above 7 are of lines that programs have written.
_RECORD = re.compile(rb"^[0-7],\d+,(\d{1,18}),[^;\n]*;(.*(?:Xid|off the bus).*)", re.MULTILINE)
# A file of the device, the kernel's word for its errors, and how many are worth a report.
_AER = {
    "aer_dev_correctable": ("Corrected", 10),
    "aer_dev_nonfatal": ("Uncorrected (Non-Fatal)", 1),
    "aer_dev_fatal": ("Uncorrected (Fatal)", 1),
}


class _Recent:
    def __init__(self) -> None:
        self._events: deque[tuple[float, Event]] = deque(maxlen=_MOST_KEPT)

    def add(self, event: Event, time_s: float) -> None:
        self._events.append((time_s, event))

    def at(self, now_s: float) -> list[Event]:
        """Like ones are counted together."""
        while self._events and self._events[0][0] < now_s - KEPT_S:
            self._events.popleft()
        alike: dict[object, Event] = {}
        for _, event in self._events:
            first = alike.get(key := (event.name, *event.fields.items()))
            alike[key] = replace(first, count=first.count + event.count) if first else event
        return list(alike.values())[:_MOST_KINDS]


class KernelLog:
    def __init__(self, machine: Machine) -> None:
        self._machine, self._recent, self._file, self._rest = machine, _Recent(), -1, b""

    def read(self, now_s: float) -> list[Event]:
        """Raises OSError if the log may not be read."""
        for record in _RECORD.finditer(self._news()):
            age_s = max(0.0, time.monotonic() - int(record[1]) / 1e6) if self._machine.is_real else 0.0
            log = Log("dmesg", "", True)
            log.feed(record[2] + b"\n")
            for fact in log.facts():
                if isinstance(fact, Event) and fact.name in _KERNEL_EVENTS:
                    self._recent.add(fact, now_s - age_s)
        return self._recent.at(now_s)

    def _news(self) -> bytes:
        if self._file < 0:
            if not (self._machine.is_real or self._machine.kernel_log.exists()):
                return b""
            self._file = os.open(self._machine.kernel_log, os.O_RDONLY | os.O_NONBLOCK)
        parts = [self._rest]
        for _ in range(_MOST_READS if self._machine.is_real else 100):
            try:
                parts.append(os.read(self._file, 8192))
            except BrokenPipeError:  # some were overwritten before they were read
                continue
            except BlockingIOError:
                break
            if not parts[-1]:
                break
        lines, _, rest = b"".join(parts).rpartition(b"\n")
        self._rest = rest[-8192:]
        return lines

    def __del__(self) -> None:
        if self._file >= 0:
            os.close(self._file)


class PcieErrors:
    """From sysfs, which needs no privilege and misses none, while the kernel's log is limited in rate."""

    def __init__(self) -> None:
        self._totals, self._recent = Totals(), _Recent()

    def read(self, devices: Mapping[str, Path], now_s: float) -> list[Event]:
        """`devices` are by the name of a port or an accelerator."""
        before = dict(self._totals.values)
        self._totals.take(dict(_aer_counts(devices.items())))
        for (name, file), total in self._totals.values.items():
            if grown := total - before.get((name, file), total):
                address = devices[name].resolve().name
                fields = {"address": address, "severity": _AER[file][0], "layer": file, "device": name}
                at = Origin("sysfs", 0, f"{address}/{file}: {total}", "")
                self._recent.add(Event(at, "aer", fields, grown), now_s)
        return [event for event in self._recent.at(now_s) if event.count >= _AER[event["layer"]][1]]


def _aer_counts(devices: Iterable[tuple[str, Path]]) -> Iterator[tuple[tuple[str, str], int]]:
    for name, folder in devices:
        for file in _AER:
            if total := re.search(r"TOTAL_ERR_\w+ (\d{1,20})", read(folder / file)):
                yield (name, file), int(total[1])
