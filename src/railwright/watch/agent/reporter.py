"""Turns what is known of one host or switch into reports that hold only what has changed."""

import secrets
from collections.abc import Iterable, Sequence

import numpy as np

from railwright.arrays import Longs
from railwright.facts.base import Fact
from railwright.facts.codec import encode_facts
from railwright.watch.wire.watch_pb2 import Layout, Report

# A relay may drop a report, and a counter that stands still after that would never be mended.
_WHOLE_EVERY = 60


class Reporter:
    def __init__(self, host: str, *, is_switch: bool = False, is_simulated: bool = False) -> None:
        self.host, self.must_be_whole = host, True
        self._kind = Layout(is_switch=is_switch, is_simulated=is_simulated)
        self._counters: Sequence[tuple[str, str]] = ()
        self._layout, self._epoch = self._kind.SerializeToString(), secrets.randbits(64)
        self._totals = self._sent = np.zeros(0, np.int64)
        self._facts: dict[str, bytes] = {}
        self._answers: dict[str, bytes] = {}
        self._news = Report()
        self._count = secrets.randbelow(_WHOLE_EVERY)  # so that hosts do not all send everything at once

    def set_counters(self, counters: Sequence[tuple[str, str]], totals: Longs) -> None:
        """Each counter is a port and a name. The totals must never fall."""
        if counters is not self._counters and counters != self._counters:
            ports = {port: i for i, port in enumerate(dict.fromkeys(port for port, _ in counters))}
            layout = Layout(
                ports=ports, port_of=[ports[port] for port, _ in counters], names=[n for _, n in counters]
            )
            layout.MergeFrom(self._kind)
            self._counters, self._layout = counters, layout.SerializeToString()
            # The upper half stays, and tells the controller that the counters that remain carry on.
            self._epoch, self.must_be_whole = self._epoch >> 32 << 32 | secrets.randbits(32), True
        self._totals = totals.astype("<i8")

    def set_facts(self, topic: str, facts: Iterable[Fact]) -> None:
        if (data := encode_facts(facts)) != self._facts.get(topic):
            self._facts[topic] = self._news.facts[topic] = data

    def set_answer(self, topic: str, data: bytes) -> None:
        if data != self._answers.get(topic):
            self._answers[topic] = self._news.answers[topic] = data

    def report(self) -> Report:
        report, self._news = self._news, Report()
        report.host, report.epoch = self.host, self._epoch
        self._count += 1
        if self.must_be_whole or self._count % _WHOLE_EVERY == 0:
            report.MergeFrom(Report(layout=self._layout, facts=self._facts, answers=self._answers))
            report.totals = self._totals.tobytes()
        elif 3 * len(changed := np.flatnonzero(self._totals != self._sent)) > 2 * len(self._totals):
            report.totals = self._totals.tobytes()  # which is shorter than most of them with their places
        else:
            report.changed, report.totals = changed.astype("<u4").tobytes(), self._totals[changed].tobytes()
        self._sent, self.must_be_whole = self._totals, False
        return report
