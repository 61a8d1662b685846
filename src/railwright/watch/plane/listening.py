"""The gRPC server of a controller or a relay."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

import grpc

from railwright.errors import bad_input
from railwright.watch.plane.addresses import read_address
from railwright.watch.plane.identity import TlsFolder
from railwright.watch.plane.limits import MAX_MESSAGE_BYTES, SERVICE

Handler = Callable[[Any, Any], Awaitable[Any]]
"""It gets and gives bytes, since gRPC has no good answer to a message that cannot be decoded."""

_OPTIONS = {
    # By default a second server on the same port would silently get half of the callers.
    "grpc.so_reuseport": 0,
    "grpc.max_receive_message_length": MAX_MESSAGE_BYTES,
    "grpc.max_concurrent_streams": 16,  # of one connection
    "grpc.server_handshake_timeout_ms": 10_000,
    "grpc.max_connection_idle_ms": 60_000,
    "grpc.keepalive_time_ms": 20_000,
    "grpc.keepalive_timeout_ms": 10_000,
    "grpc.http2.ping_timeout_ms": 10_000,
    "grpc.http2.max_pings_without_data": 0,
    "grpc.http2.min_ping_interval_without_data_ms": 1000,
    # When a whole pod connects at once, gRPC would cancel some of the calls beyond its first thousand.
    "grpc.server.max_pending_requests": 20_000,
    "grpc.server.max_pending_requests_hard_limit": 30_000,
}


@asynccontextmanager
async def listening(
    listen: str, tls: TlsFolder | None, stream: Handler, operate: Handler
) -> AsyncIterator[str]:
    """Gives the address, with the port that was chosen if it was 0."""
    address = read_address(listen, "--listen", has_tls=bool(tls))
    handlers = {
        "Stream": grpc.stream_stream_rpc_method_handler(stream),
        "Operate": grpc.unary_unary_rpc_method_handler(operate),
    }
    server = grpc.aio.server(
        handlers=[grpc.method_handlers_generic_handler(SERVICE, handlers)], options=list(_OPTIONS.items())
    )
    # As a name it is two addresses, and gRPC is content if it gets either: two servers could have one each.
    bound = f"127.0.0.1:{address.port}" if address.host.lower() == "localhost" else str(address)
    try:
        port = server.add_secure_port(bound, _reloading(tls)) if tls else server.add_insecure_port(bound)
    except RuntimeError:
        remedy = "Another program may have that port, or the address is not this machine's."
        raise bad_input(f"cannot listen on {address}", "--listen", remedy) from None
    await server.start()
    try:
        yield f"{address.host}:{port}"
    finally:
        await server.stop(0)


def _reloading(folder: TlsFolder) -> Any:
    used = None

    def renewed() -> Any:
        """gRPC asks before each handshake."""
        nonlocal used
        if (found := folder.current()) is used:
            return None
        used = found
        return grpc.ssl_server_certificate_configuration([(found.key, found.certificate)], found.authority)

    return grpc.dynamic_ssl_server_credentials(renewed(), renewed, require_client_authentication=True)
