"""The streams of agents and relays. Controllers and relays serve them alike."""

import asyncio
import time
from collections.abc import Callable
from typing import Any, Protocol

import grpc
from google.protobuf.message import DecodeError

from railwright.errors import quoted
from railwright.watch.plane.callers import Caller, Callers
from railwright.watch.plane.limits import (
    MAX_MESSAGE_BYTES,
    MAX_REPORT_BYTES,
    MAX_REPORTS,
    Limits,
    Refused,
    overloaded,
    room_for_streams,
)
from railwright.watch.wire.watch_pb2 import Order, Orders, PackedBatch, Report

# Operators' calls, ticks and the store's lease get a turn this often, however many batches wait.
_SLICE_S = 0.005
_MAX_NAME_LENGTH, _FIRST_BATCH_S = 128, 30.0


class Receiver(Protocol):
    term: int
    lineage: int
    refused_reports: int

    def take_report(self, report: Report, now_s: float) -> Order | None:
        """Raises ValueError if it is malformed, and PermissionError if it is none of this one's business."""


def not_leading() -> Refused:
    return Refused(grpc.StatusCode.FAILED_PRECONDITION, "it does not lead")


class Intake:
    """Takes one batch at a time, in the order of their coming."""

    def __init__(self, receiver: Callable[[], Receiver | None], callers: Callers, limits: Limits) -> None:
        self._receiver, self._callers, self._limits = receiver, callers, limits
        self._free_streams = room_for_streams(limits.streams)
        self._turn = asyncio.Lock()
        self._waiting_since_s: dict[object, float] = {}
        self._waiting_bytes = 0

    def behind_s(self) -> float:
        """How long the oldest batch has been here."""
        now_s = time.monotonic()
        return now_s - next(iter(self._waiting_since_s.values()), now_s)

    async def stream(self, _: object, context: Any) -> None:
        try:
            await self._serve(self._callers.reporter(context), context)
        except Refused as refusal:
            await context.abort(refusal.code, str(refusal))

    async def _serve(self, caller: Caller, context: Any) -> None:
        usage = caller.usage
        if self._free_streams <= 0:
            raise overloaded("it has no room for another stream")
        if usage.streams >= self._limits.streams_a_caller:
            raise overloaded(f"one certificate may have {self._limits.streams_a_caller} streams")
        self._free_streams, usage.streams = self._free_streams - 1, usage.streams + 1
        try:
            async with asyncio.timeout(_FIRST_BATCH_S):
                data = await context.read()
            while data is not grpc.aio.EOF:
                caller.check_expiry()
                if not (usage.messages.allows() and usage.bytes.allows(len(data))):
                    raise overloaded("this caller sends too much")
                await context.write((await self._answer(data, caller)).SerializeToString())
                data = await context.read()
        except TimeoutError:
            raise Refused(grpc.StatusCode.DEADLINE_EXCEEDED, "no batch came") from None
        except grpc.aio.InternalError:
            pass  # the caller went while it was being answered
        finally:
            self._free_streams, usage.streams = self._free_streams + 1, usage.streams - 1

    async def _answer(self, data: bytes, caller: Caller) -> Orders:
        if (receiver := self._receiver()) is None:
            raise not_leading()
        if not data:
            return Orders(term=receiver.term, lineage=receiver.lineage)
        if self._waiting_bytes + len(data) > self._limits.waiting_bytes:
            raise overloaded("too many batches are waiting")
        ticket = object()
        self._waiting_since_s[ticket] = time.monotonic()
        self._waiting_bytes += len(data)
        try:
            async with self._turn:
                return await self._take(_unpacked(data), caller, receiver)
        finally:
            del self._waiting_since_s[ticket]
            self._waiting_bytes -= len(data)

    async def _take(self, batch: PackedBatch, caller: Caller, receiver: Receiver) -> Orders:
        answer = Orders(term=receiver.term, lineage=receiver.lineage)
        refusals, room_bytes, now_s = [], MAX_MESSAGE_BYTES, time.monotonic()
        pause_s = now_s + _SLICE_S
        for data in batch.reports:
            if (now_s := time.monotonic()) > pause_s:
                await self._give_way(receiver)
                now_s = time.monotonic()
                pause_s = now_s + _SLICE_S
            host = ""
            try:
                report = _decoded(data)
                host = report.host
                if len(data) > MAX_REPORT_BYTES:
                    raise ValueError(f"a report may have {MAX_REPORT_BYTES >> 20} MiB")
                if not caller.speaks_for(host):
                    raise PermissionError(f"the certificate is not for {quoted(host)}")
                order = receiver.take_report(report, now_s)
            except (ValueError, PermissionError) as error:
                refusals.append((isinstance(error, PermissionError), str(error)[:200]))
                order = Order(host=host, resend=True, refusal=refusals[-1][1])
            # A notice that does not fit is sent with a later answer.
            if order is not None and (size_bytes := order.ByteSize()) <= room_bytes:
                room_bytes -= size_bytes
                answer.orders.append(order)
        receiver.refused_reports += len(refusals)
        if refusals and len(refusals) == len(batch.reports) and not batch.is_relayed:
            is_forbidden, reason = refusals[0]
            code = grpc.StatusCode.PERMISSION_DENIED if is_forbidden else grpc.StatusCode.INVALID_ARGUMENT
            raise Refused(code, reason)
        await self._give_way(receiver)
        return answer

    async def _give_way(self, receiver: Receiver) -> None:
        await asyncio.sleep(0)
        if self._receiver() is not receiver:
            raise not_leading()


def _unpacked(data: bytes) -> PackedBatch:
    try:
        batch = PackedBatch.FromString(data)
    except DecodeError:
        raise Refused(grpc.StatusCode.INVALID_ARGUMENT, "the batch cannot be decoded") from None
    if len(batch.reports) > MAX_REPORTS:
        raise overloaded(f"a batch may have {MAX_REPORTS:,} reports")
    return batch


def _decoded(data: bytes) -> Report:
    try:
        report = Report.FromString(data)
    except DecodeError:
        raise ValueError("the report cannot be decoded") from None
    if not 0 < len(report.host) <= _MAX_NAME_LENGTH:
        raise ValueError(f"a host needs a name of 1 to {_MAX_NAME_LENGTH} characters")
    return report
