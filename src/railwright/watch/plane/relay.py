"""A relay: the streams of one pod's agents become one stream to the controller."""

import logging
import time
from collections import deque
from dataclasses import dataclass
from typing import Any

import grpc

from railwright.errors import bad_input, quoted
from railwright.watch.plane.addresses import read_addresses
from railwright.watch.plane.callers import Callers
from railwright.watch.plane.client import Upstream, report_for_ever
from railwright.watch.plane.identity import TlsFolder
from railwright.watch.plane.intake import Intake
from railwright.watch.plane.limits import MAX_MESSAGE_BYTES, MAX_REPORT_BYTES, MAX_REPORTS, Limits
from railwright.watch.plane.listening import listening
from railwright.watch.wire.watch_pb2 import Order, Orders, PackedBatch, Report

MAX_HELD_BYTES, MAX_HOSTS = 64 << 20, 20_000
_OVERHEAD_BYTES = 200  # of holding a report, so that empty ones count too
_FORGET_AFTER_S = 1800.0  # three of the longest intervals
_log = logging.getLogger("railwright.watch")


@dataclass
class _Member:
    name: str
    heard_s: float = 0.0
    held_bytes: int = 0
    held_wholes: int = 0
    owes_whole: bool = True
    order: Order | None = None


@dataclass(frozen=True)
class _Held:
    member: _Member
    data: bytes
    is_whole: bool
    came_s: float

    @property
    def size_bytes(self) -> int:
        return len(self.data) + _OVERHEAD_BYTES


class Relay:
    """It passes each report on at most once, and only while it is fresh. So it keeps no gone host alive."""

    def __init__(self, interval_s: float, tls: TlsFolder | None = None) -> None:
        self.term = self.lineage = self.refused_reports = self.held_bytes = 0
        self._fresh_s, self._tls = max(3 * interval_s, 1.0), tls
        self._members: dict[str, _Member] = {}
        self._held: deque[_Held] = deque()
        self._sent: list[_Member] = []
        self._sent_s = -float("inf")

    def take_report(self, report: Report, now_s: float) -> Order | None:
        member = self._member(report.host, now_s)
        held = _Held(member, report.SerializeToString(), report.HasField("layout"), now_s)
        member.heard_s = now_s
        if member.held_bytes > MAX_REPORT_BYTES:  # one host must not push out the others' reports
            member.owes_whole = True
        else:
            self._held.append(held)
            self._count(held, 1)
            member.owes_whole &= not held.is_whole
        self._drop_old(now_s)

        order, member.order = member.order, None
        if order is not None and order.notice.digest == report.notice_digest:
            order.ClearField("notice")
        # While the controller is away, whole reports would only be dropped too.
        if member.owes_whole and now_s - self._sent_s <= self._fresh_s:
            order = order or Order(host=member.name)
            order.resend = True
        return order

    def next_batch(self, is_new: bool, now_s: float) -> PackedBatch:
        self._drop_old(now_s)
        if is_new:  # the last batch may not have arrived, and the orders may be a former leader's
            for member in self._members.values():
                member.owes_whole, member.order = not member.held_wholes, None
        batch, room_bytes = PackedBatch(is_relayed=True), MAX_MESSAGE_BYTES
        self._sent, self._sent_s = [], now_s
        while self._held and self._held[0].size_bytes <= room_bytes and len(self._sent) < MAX_REPORTS:
            held = self._oldest()
            room_bytes -= held.size_bytes
            batch.reports.append(held.data)
            self._sent.append(held.member)
        return batch

    def obey(self, orders: Orders) -> None:
        self.term, self.lineage = orders.term, orders.lineage
        for member in self._sent:  # what the controller has not repeated, it no longer wants
            member.order = None
        for order in orders.orders:
            if found := self._members.get(order.host):
                found.owes_whole |= order.resend and not found.held_wholes
                # A copy, since a part of a message keeps all of it in memory.
                notice = order.notice if order.HasField("notice") else None
                found.order = Order(host=order.host, notice=notice, refusal=order.refusal)

    def _member(self, host: str, now_s: float) -> _Member:
        if self._tls and host not in self._tls.identity.hosts:
            raise PermissionError(f"the relay's certificate is not for {quoted(host)}")
        # In the order in which they were last heard.
        member = self._members.pop(host, None) or _Member(host)
        while (first := next(iter(self._members.values()), None)) and now_s - first.heard_s > _FORGET_AFTER_S:
            del self._members[first.name]
        if len(self._members) >= MAX_HOSTS:
            raise ValueError(f"a relay has room for {MAX_HOSTS:,} hosts")
        self._members[host] = member
        return member

    def _drop_old(self, now_s: float) -> None:
        while self._held and (
            self.held_bytes > MAX_HELD_BYTES or now_s - self._held[0].came_s > self._fresh_s
        ):
            member = self._oldest().member
            member.owes_whole |= not member.held_wholes

    def _oldest(self) -> _Held:
        held = self._held.popleft()
        self._count(held, -1)
        return held

    def _count(self, held: _Held, sign: int) -> None:
        self.held_bytes += sign * held.size_bytes
        held.member.held_bytes += sign * held.size_bytes
        if held.is_whole:
            held.member.held_wholes += sign


async def run_relay(listen: str, upstream: Upstream, interval_s: float = 1.0) -> None:
    """Until it is cancelled. One certificate serves towards the agents and towards the controller."""
    if not 0.01 <= interval_s <= 600:
        raise bad_input(f"{interval_s:g} is not from 0.01 to 600 seconds", "--interval")
    read_addresses(upstream.addresses, "--controller", has_tls=bool(upstream.tls))
    tls = TlsFolder(upstream.tls, ("relay",)) if upstream.tls else None
    relay, limits = Relay(interval_s, tls), Limits(waiting_bytes=MAX_HELD_BYTES)
    intake = Intake(lambda: relay, Callers(limits, has_tls=bool(tls)), limits)
    async with listening(listen, tls, intake.stream, _no_verbs) as address:
        _log.info("Listening on %s", address)
        await report_for_ever(
            upstream, lambda is_new: relay.next_batch(is_new, time.monotonic()), relay.obey, interval_s
        )


async def _no_verbs(_: bytes, context: Any) -> None:
    await context.abort(grpc.StatusCode.UNIMPLEMENTED, "it is a relay")
