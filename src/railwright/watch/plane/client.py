"""How agents, relays and operators reach whichever controller leads."""

import asyncio
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import grpc

from railwright.errors import ControllerError, InputError, Problem
from railwright.watch.wire.watch_pb2 import Batch, Orders, Reply, Request


@dataclass(frozen=True)
class Upstream:
    addresses: str
    """HOST:PORT of each controller or relay, with commas between."""
    tls: Path | None = None


def operate(
    upstream: Upstream, verb: str, arguments: dict[str, Any], timeout_s: float = 10
) -> dict[str, Any]:
    """Raises InputError for what the controller refuses, and ControllerError if none answers."""
    with grpc.insecure_channel(upstream.addresses) as channel:
        call = channel.unary_unary(
            "/railwright.watch.Watch/Operate", Request.SerializeToString, Reply.FromString
        )
        try:
            reply = call(Request(verb=verb, arguments=json.dumps(arguments).encode()), timeout=timeout_s)
        except grpc.RpcError as error:
            if error.code() == grpc.StatusCode.INVALID_ARGUMENT:
                raise InputError(*(Problem(**each) for each in json.loads(error.details()))) from None
            raise ControllerError(error.details()) from None
    result: dict[str, Any] = json.loads(reply.result)
    return result


async def report_for_ever(
    upstream: Upstream, next_batch: Callable[[bool], Batch], obey: Callable[[Orders], None], interval_s: float
) -> None:
    """Sends a batch each interval, until it is cancelled. `next_batch` is told if a stream is new.

    Neither function may wait. Neither is called while no controller can be reached.
    """
    while True:
        async with grpc.aio.insecure_channel(upstream.addresses) as channel:
            method = channel.stream_stream(
                "/railwright.watch.Watch/Stream", Batch.SerializeToString, Orders.FromString
            )
            call, is_new = method(), True
            try:
                while True:
                    await call.write(next_batch(is_new))
                    if (orders := await call.read()) is grpc.aio.EOF:
                        break
                    obey(orders)
                    is_new = False
                    await asyncio.sleep(interval_s)
            except (grpc.RpcError, asyncio.InvalidStateError):
                pass
        await asyncio.sleep(interval_s)
