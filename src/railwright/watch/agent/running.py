"""The agent's loop."""

import asyncio
import json
import logging
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial

from railwright.errors import bad_input
from railwright.watch.actions.duties import action_duties
from railwright.watch.agent.duty import AgentOptions
from railwright.watch.agent.machine import Machine
from railwright.watch.agent.reporter import Reporter
from railwright.watch.agent.sensors import Sensors, repeat
from railwright.watch.agent.switches import Endpoint
from railwright.watch.jobs.duties import job_duties
from railwright.watch.plane.client import report_for_ever
from railwright.watch.plane.limits import MAX_MESSAGE_BYTES
from railwright.watch.wire.watch_pb2 import Batch, Order, Orders

_LONGEST_NAME = 128


async def run_agent(options: AgentOptions) -> None:
    """Until it is cancelled. Bad options raise InputError."""
    _check(options)
    machine, endpoints = Machine(options.sysfs), [Endpoint(url) for url in dict.fromkeys(options.switches)]
    sensors = Sensors(machine, options.interval_s)
    reporter = Reporter(options.host, is_simulated=machine.is_simulated)
    duties = [*job_duties(options, reporter), *action_duties(options, reporter)]
    digests: dict[str, int] = {}

    def next_batch(is_new: bool) -> Batch:
        sensors.publish(reporter, time.monotonic())
        for each in (reporter, *(r for endpoint in endpoints for r in endpoint.reporters.values())):
            each.must_be_whole |= is_new
        report = reporter.report()
        for duty in duties:
            _guarded(partial(duty.add_to, report))
        batch = Batch(reports=[report])
        _add_switches(batch, endpoints)
        for sent in batch.reports:
            sent.notice_digest = digests.get(sent.host, 0)
        return batch

    def follow(order: Order) -> None:
        topics = {topic: json.loads(data) for topic, data in order.notice.topics.items()}
        for duty in duties:
            _guarded(partial(duty.follow, topics))

    def obey(orders: Orders) -> None:
        for order in orders.orders:
            known = (endpoint.reporters.get(order.host) for endpoint in endpoints)
            if whose := reporter if order.host == options.host else next(filter(None, known), None):
                whose.must_be_whole |= order.resend
                if order.HasField("notice"):
                    digests[order.host] = order.notice.digest
                    if whose is reporter:
                        _guarded(partial(follow, order))

    stop = threading.Event()
    try:
        for endpoint in endpoints:
            repeat(endpoint.read, options.interval_s, stop)
        with sensors.reading():
            await asyncio.gather(
                report_for_ever(options.upstream, next_batch, obey, options.interval_s),
                *(duty.run() for duty in duties),
            )
    finally:
        stop.set()


def _check(options: AgentOptions) -> None:
    if not 0.01 <= options.interval_s <= 600:
        raise bad_input(f"{options.interval_s:g} is not from 0.01 to 600 seconds", "--interval")
    if not (0 < len(options.host) <= _LONGEST_NAME and options.host.isprintable()):
        raise bad_input(f"a host's name needs 1 to {_LONGEST_NAME} printable characters", "--host")
    if not options.sysfs.is_dir():
        raise bad_input("is not a folder", str(options.sysfs), "Give --sysfs one that is laid out like /sys.")
    if options.state and options.state.exists() and not options.state.is_dir():
        raise bad_input(
            "is not a folder", str(options.state), "Give --state a folder, or a new name for one."
        )


def _add_switches(batch: Batch, endpoints: Sequence[Endpoint]) -> None:
    """Those that do not fit go first in the next batch. Two endpoints may tell of one switch."""
    names = {report.host for report in batch.reports}
    for endpoint in endpoints:
        room_bytes = MAX_MESSAGE_BYTES // 4 // len(endpoints)
        for report in endpoint.reports():
            if report.host not in names:
                names.add(report.host)
                batch.reports.append(report)
                if (room_bytes := room_bytes - report.ByteSize()) < 0:
                    break


def _guarded(work: Callable[[], None]) -> None:
    try:
        work()
    except Exception as error:  # the host must keep its lease, whatever it is told
        logging.getLogger("railwright.watch").warning("A duty has failed: %r", error)
