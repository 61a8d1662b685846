"""How agents, relays and operators reach whichever controller leads."""

import asyncio
import json
import logging
import random
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import grpc

from railwright.errors import ControllerError, InputError, Problem, bad_input, printable
from railwright.watch.plane.addresses import Address, read_addresses
from railwright.watch.plane.channels import open_channel, reason_of
from railwright.watch.plane.identity import Credentials, TlsFolder
from railwright.watch.plane.limits import MAX_MESSAGE_BYTES, SERVICE
from railwright.watch.plane.retrying import Failover, Terms
from railwright.watch.wire.watch_pb2 import Batch, Orders, PackedBatch, Reply, Request

_GREETING_S, _ANSWER_S = 3.0, 30.0
_RELOAD_INTERVALS, _COMPLAIN_EVERY_S = 10, 60.0
_log = logging.getLogger("railwright.watch")


@dataclass(frozen=True)
class Upstream:
    addresses: str
    """HOST:PORT of each controller or relay, with commas between."""
    tls: Path | None = None


class _Dialler:
    def __init__(self, upstream: Upstream, roles: tuple[str, ...]) -> None:
        self.addresses = read_addresses(upstream.addresses, "--controller", has_tls=bool(upstream.tls))
        self._folder = TlsFolder(upstream.tls, roles) if upstream.tls else None
        self._used: Credentials | None = None

    def open(self, api: Any, address: Address, ping_after_s: float = 10) -> Any:
        self._used = self._folder.current() if self._folder else None
        name = self._folder.identity.server_name if self._folder else ""
        return open_channel(api, address, self._used, name, ping_after_s)

    def is_renewed(self) -> bool:
        return bool(self._folder and self._folder.current() is not self._used)


def operate(
    upstream: Upstream, verb: str, arguments: dict[str, Any], timeout_s: float = 10
) -> dict[str, Any]:
    """Raises InputError for what the controller refuses, and ControllerError if none answers.

    It waits out an election. The verb is sent only once, to a controller that has just said that it leads.
    """
    dialler, end_s = _Dialler(upstream, ("operator",)), time.monotonic() + timeout_s
    request = Request(verb=verb, arguments=json.dumps(arguments).encode())
    if request.ByteSize() > MAX_MESSAGE_BYTES:
        raise bad_input(f"the request is larger than {MAX_MESSAGE_BYTES >> 20} MiB")
    greeting_s = timeout_s if len(dialler.addresses) == 1 else min(_GREETING_S, timeout_s / 2)
    while True:
        failures = {}
        for address in dialler.addresses:
            with dialler.open(grpc, address) as channel:
                call = channel.unary_unary(f"/{SERVICE}/Operate", Request.SerializeToString, Reply.FromString)
                try:
                    call(Request(), timeout=greeting_s)
                except grpc.RpcError as error:
                    failures[address] = error
                    continue
                return _result(call, request, address, timeout_s)
        passing = grpc.StatusCode.FAILED_PRECONDITION, grpc.StatusCode.RESOURCE_EXHAUSTED
        if time.monotonic() > end_s or not any(error.code() in passing for error in failures.values()):
            reasons = "; ".join(f"{address}: {reason_of(error)}" for address, error in failures.items())
            raise ControllerError(f"no controller answered ({reasons})")
        time.sleep(random.uniform(0.1, 0.4))


def _result(call: Any, request: Request, address: Address, timeout_s: float) -> dict[str, Any]:
    try:
        result: dict[str, Any] = json.loads(call(request, timeout=timeout_s).result)
    except grpc.RpcError as error:
        if error.code() == grpc.StatusCode.INVALID_ARGUMENT:
            raise InputError(*(Problem(**each) for each in json.loads(error.details()))) from None
        unsure = grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED, grpc.StatusCode.ABORTED
        is_unsure = error.code() in unsure and request.verb != "status"
        doubt = ". It may have been done: see `railwright status`." if is_unsure else ""
        raise ControllerError(f"{address}: {reason_of(error)}{doubt}") from None
    return result


async def report_for_ever(
    upstream: Upstream,
    next_batch: Callable[[bool], Batch | PackedBatch],
    obey: Callable[[Orders], None],
    interval_s: float,
) -> None:
    """Sends a batch each interval, until it is cancelled. `next_batch` is told if a stream is new.

    Neither function may wait. Neither is called while no controller can be reached.
    """
    await _Reporting(upstream, next_batch, obey, interval_s).run()


class _Ended(Exception):
    pass


class _Reporting:
    def __init__(
        self,
        upstream: Upstream,
        next_batch: Callable[[bool], Batch | PackedBatch],
        obey: Callable[[Orders], None],
        interval_s: float,
    ) -> None:
        self._next_batch, self._obey, self._interval_s = next_batch, obey, interval_s
        self._dialler = _Dialler(upstream, ("agent", "relay"))
        self._failover, self._terms = Failover(self._dialler.addresses, interval_s), Terms()
        self._complained_s: dict[str, float] = {}

    async def run(self) -> None:
        while True:
            address, pause_s = self._failover.next(time.monotonic())
            await asyncio.sleep(pause_s)
            try:
                async with self._dialler.open(grpc.aio, address, max(2, 2 * self._interval_s)) as channel:
                    method = channel.stream_stream(f"/{SERVICE}/Stream", None, Orders.FromString)
                    await self._report(method(), address)
                continue
            except TimeoutError:
                reason, has_hung = "it did not answer in time", True
            except grpc.RpcError as error:
                reason = reason_of(error)
                has_hung = "timeout" in reason
            except _Ended as error:
                reason, has_hung = str(error), False
            self._failover.failed(address, time.monotonic(), has_hung=has_hung)
            self._complain(f"Cannot report to {address}: {reason}")

    async def _report(self, call: Any, address: Address) -> None:
        """Until the certificate is renewed."""
        await self._exchange(call, b"", _GREETING_S)  # so that no report is lost to one that does not lead
        due_s, count = time.monotonic(), 0
        while count % _RELOAD_INTERVALS or not self._dialler.is_renewed():
            orders = await self._exchange(call, self._next_batch(count == 0).SerializeToString(), _ANSWER_S)
            if count == 0:
                self._failover.succeeded()
                _log.info("Reporting to %s", address)
            for order in orders.orders:
                if order.refusal:
                    self._complain(f"The report of {order.host} was refused: {order.refusal}")
            self._obey(orders)
            count, due_s = count + 1, max(due_s + self._interval_s, time.monotonic())
            await asyncio.sleep(due_s - time.monotonic())

    async def _exchange(self, call: Any, batch: bytes, deadline_s: float) -> Orders:
        async with asyncio.timeout(deadline_s):
            try:
                await call.write(batch)
            except (asyncio.InvalidStateError, grpc.RpcError):
                await call.code()  # it has ended, and reading says why
            orders: Orders = await call.read()
        if orders is grpc.aio.EOF:
            raise _Ended("it ended the stream")
        if not self._terms.accepts(orders.lineage, orders.term, time.monotonic()):
            raise _Ended(f"its term, {orders.term}, is over")
        return orders

    def _complain(self, text: str) -> None:
        now_s = time.monotonic()
        self._complained_s = {k: s for k, s in self._complained_s.items() if now_s - s < _COMPLAIN_EVERY_S}
        if text not in self._complained_s and len(self._complained_s) < 20:
            self._complained_s[text] = now_s
            _log.warning("%s", printable(text))
