"""Switches' counters, from the metrics that gnmic makes of OpenConfig's paths."""

import http.client
import logging
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from functools import lru_cache
from urllib.parse import urlsplit

import numpy as np

from railwright.errors import bad_input, printable, quoted
from railwright.facts.base import Fact, Origin
from railwright.facts.network import Neighbour, Port
from railwright.watch.agent.reporter import Reporter
from railwright.watch.agent.surveys import short_name
from railwright.watch.agent.totals import Key, Totals
from railwright.watch.wire.watch_pb2 import Report

_STATE, _ETHERNET = "/interfaces/interface/state", "/interfaces/interface/ethernet/state/counters"
_NEIGHBOUR = "/lldp/interfaces/interface/neighbors/neighbor/state"
_WORDS = ("oper-status", "system-name", "port-id")
PATHS = (
    *(f"{_STATE}/counters/{leaf}" for leaf in ("out-octets", "out-pkts", "in-discards", "out-discards")),
    *(f"{_STATE}/counters/{leaf}" for leaf in ("in-fcs-errors", "link-transitions", "carrier-transitions")),
    *(f"{_ETHERNET}/{leaf}" for leaf in ("in-crc-errors", "in-symbol-error", "fec-uncorrectable-blocks")),
    *(
        f"{_ETHERNET}/{leaf}"
        for leaf in ("fec-corrected-blocks", "in-mac-pause-frames", "out-mac-pause-frames")
    ),
    *(f"{_STATE}/oper-status", f"{_NEIGHBOUR}/system-name", f"{_NEIGHBOUR}/port-id"),
)
MAX_BYTES, MAX_SWITCHES, _MAX_PORTS, _LONGEST_NAME = 64 << 20, 1000, 1024, 100
_TIMEOUT_S = 5.0
_SAMPLE = re.compile(r"^([\w:]{1,300})\{(.{0,2000})\} (\S{1,40})(?: (\d{1,18}))?\r?$", re.MULTILINE)
_LABEL = re.compile(r'(?:^|,) ?(\w+)="((?:[^"\\]|\\.)*)"')
_LOGICAL = re.compile(r"(?i)lo(opback)?\d*$|vlan|vxlan|port-?channel|po\d|ae\d|bond|lag|mgmt|management|cpu")
_log = logging.getLogger("railwright.watch")


@dataclass
class _Sample:
    counts: dict[Key, int] = field(default_factory=dict)
    words: dict[Key, tuple[int, str]] = field(default_factory=dict)
    """Each with its time."""


@dataclass(frozen=True)
class _Reading:
    totals: Mapping[Key, int]
    facts: tuple[Fact, ...]
    is_simulated: bool


@lru_cache(1000)
def _leaf_of(metric: str) -> str:
    """gnmic may put a prefix and the subscription before the path, and modules' names within it."""
    plain = re.sub(r"openconfig_(if_ethernet|interfaces|lldp)_", "", metric)
    ends = (path for path in PATHS if plain.endswith(re.sub(r"\W", "_", path[1:])))
    return next(ends, "").rpartition("/")[2]


@lru_cache(4096)
def _place_of(text: str) -> tuple[str, str, Mapping[str, str]]:
    """The switch, its port if that has a cable of its own, and all the labels."""
    labels = dict(_LABEL.findall(text))
    switch = short_name(re.sub(r":\d+$", "", labels.get("source", "")))[:_LONGEST_NAME]
    port = labels.get("interface_name", "")[:_LONGEST_NAME]
    return switch, "" if _LOGICAL.match(port) else port, labels


def _samples(text: str) -> dict[str, _Sample]:
    found: dict[str, _Sample] = {}
    for match in _SAMPLE.finditer(text):
        if not (leaf := _leaf_of(match[1])):
            continue
        switch, port, labels = _place_of(match[2])
        if not (switch and port) or (switch not in found and len(found) >= MAX_SWITCHES):
            continue
        sample = found.get(switch) or found.setdefault(switch, _Sample())
        if leaf in _WORDS:
            # A word is a label, so its earlier value stays beside the new one until that expires.
            word = int(match[4] or 0), labels.get(leaf.replace("-", "_"), "")[:_LONGEST_NAME]
            sample.words[port, leaf] = max(word, sample.words.get((port, leaf), word))
        elif (count := _count(match[3])) is not None:
            sample.counts[port, leaf] = count
    return found


def _count(text: str) -> int | None:
    try:
        value = int(text) if text.isdecimal() else float(text)  # gnmic writes large ones as 1.5e+12
    except ValueError:
        return None
    return int(value) if 0 <= value <= 2**64 else None


class _Switch:
    def __init__(self) -> None:
        self._totals = Totals()
        self._ports: dict[str, None] = {}
        self._first: dict[Key, int] = {}
        self._downs: dict[Key, int] = {}

    def take(self, sample: _Sample, is_simulated: bool) -> _Reading:
        for port, _ in (*sample.counts, *sample.words):
            if len(self._ports) < _MAX_PORTS:
                self._ports[port] = None
        self._totals.take({key: count for key, count in sample.counts.items() if key[0] in self._ports})
        words = {key: word for key, (_, word) in sample.words.items()}
        totals = {}
        for (port, leaf), total in self._totals.values.items():
            if not leaf.endswith("-transitions"):
                totals[port, leaf] = total
                continue
            # They count both ways, and the way up must not look like one more failure.
            changes = total - self._first.setdefault((port, leaf), total)
            is_up = words.get((port, "oper-status"), "UP") == "UP"
            downs, key = changes // 2 if is_up else (changes + 1) // 2, (port, "link-downs")
            self._downs[key] = max(downs, self._downs.get(key, 0))
        return _Reading(totals | self._downs, tuple(_facts(self._ports, words)), is_simulated)


def _facts(ports: Iterable[str], words: Mapping[Key, str]) -> Iterator[Fact]:
    for port in ports:
        status, peer, peer_port = (words.get((port, leaf), "") for leaf in _WORDS)
        if status:
            at = Origin("gNMI", 0, f"{port} oper-status: {status}", "")
            yield Port(at, port, "active" if status == "UP" else "down", on_switch=True)
        if peer and peer_port:
            at = Origin("gNMI", 0, f"{port} to {peer} {peer_port}", "")
            yield Neighbour(at, port, short_name(peer), peer_port, on_switch=True)


class Endpoint:
    """One thread reads it, and another takes its reports."""

    def __init__(self, url: str) -> None:
        try:
            self._url = parts = urlsplit(url)
            is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_valid = False
        if not is_valid or self._url.username:
            remedy = "Give one such as http://127.0.0.1:9804/metrics, with no user name."
            raise bad_input(f"{quoted(url.rpartition('@')[2])} is not a usable URL", "--switches", remedy)
        self._switches: dict[str, _Switch] = {}
        self._readings: dict[str, _Reading] = {}
        self._sent: dict[str, _Reading] = {}
        self.reporters: dict[str, Reporter] = {}
        self._trouble = ""

    def read(self) -> None:
        """A switch that is not in the answer gets no report, and so loses its lease."""
        try:
            self.take(self._fetch())
            trouble = "" if self._readings else "it has none of the metrics of examples/watch/gnmic.yaml"
        except (OSError, ValueError, http.client.HTTPException) as error:
            self._readings, trouble = {}, str(error) or type(error).__name__
        if trouble and trouble != self._trouble:
            _log.warning("%s", printable(f"Cannot read the switches at {self._url.netloc}: {trouble[:200]}."))
        self._trouble = trouble

    def take(self, text: str) -> None:
        is_simulated, samples = text.startswith("railwright_simulated 1\n"), _samples(text)
        self._switches = {name: self._switches.get(name) or _Switch() for name in samples}
        self._readings = {
            name: self._switches[name].take(each, is_simulated) for name, each in samples.items()
        }

    def reports(self) -> Iterator[Report]:
        """Those that have waited longest come first, so it may be left unfinished."""
        readings = self._readings
        for name in self._sent.keys() - readings.keys():  # its totals will begin anew
            del self._sent[name], self.reporters[name]
        for name in [*(name for name in readings if name not in self._sent), *self._sent]:
            reading, last = readings[name], self._sent.pop(name, None)
            if last is None:
                self.reporters[name] = Reporter(name, is_switch=True, is_simulated=reading.is_simulated)
            self._sent[name], reporter = reading, self.reporters[name]
            reporter.set_counters(list(reading.totals), np.array(list(reading.totals.values()), np.int64))
            if last is None or last.facts != reading.facts:
                reporter.set_facts("ports", reading.facts)
            yield reporter.report()

    def _fetch(self) -> str:
        url, deadline_s = self._url, time.monotonic() + 2 * _TIMEOUT_S
        connect = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
        with closing(connect(url.netloc, timeout=_TIMEOUT_S)) as connection:
            connection.request("GET", (url.path or "/metrics") + (f"?{url.query}" if url.query else ""))
            with connection.getresponse() as response:
                if response.status != 200:
                    raise ValueError(f"it answers with status {response.status}")
                body = bytearray()
                while part := response.read1(1 << 20):
                    body += part
                    if len(body) > MAX_BYTES or time.monotonic() > deadline_s:
                        raise ValueError(
                            f"its answer takes over {MAX_BYTES >> 20} MiB or {2 * _TIMEOUT_S:g} s"
                        )
        # A last line that was cut off would look like a counter that has been reset.
        return body[: body.rfind(b"\n") + 1].decode(errors="replace")
