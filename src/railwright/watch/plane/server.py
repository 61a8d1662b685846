"""The controller's gRPC service."""

import json
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import asdict
from typing import Any

import grpc

from railwright.errors import InputError
from railwright.watch.leader import Leader
from railwright.watch.options import ControllerOptions
from railwright.watch.wire.watch_pb2 import Batch, Orders, Reply, Request


@asynccontextmanager
async def serving(options: ControllerOptions, leader: Callable[[], Leader | None]) -> AsyncIterator[str]:
    """Gives the address, with the port that was chosen if it was 0."""

    async def leading(context: Any) -> Leader:
        if (found := leader()) is None:
            await context.abort(grpc.StatusCode.UNAVAILABLE, "this controller does not lead")
        assert found
        return found

    async def stream(batches: AsyncIterator[Batch], context: Any) -> AsyncIterator[Orders]:
        async for batch in batches:
            yield (await leading(context)).take(batch)

    async def operate(request: Request, context: Any) -> Reply:
        try:
            result = await (await leading(context)).operate(request.verb, json.loads(request.arguments))
        except InputError as error:
            await context.abort(
                grpc.StatusCode.INVALID_ARGUMENT, json.dumps([asdict(p) for p in error.problems])
            )
        return Reply(result=json.dumps(result).encode())

    handlers = {
        "Stream": grpc.stream_stream_rpc_method_handler(stream, Batch.FromString, Orders.SerializeToString),
        "Operate": grpc.unary_unary_rpc_method_handler(operate, Request.FromString, Reply.SerializeToString),
    }
    server = grpc.aio.server(
        handlers=[grpc.method_handlers_generic_handler("railwright.watch.Watch", handlers)]
    )
    port = server.add_insecure_port(options.listen)
    await server.start()
    try:
        yield f"{options.listen.rpartition(':')[0]}:{port}"
    finally:
        await server.stop(0)
