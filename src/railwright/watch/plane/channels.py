"""How every client connects."""

from typing import Any

import grpc

from railwright.watch.plane.addresses import Address
from railwright.watch.plane.identity import Credentials
from railwright.watch.plane.limits import MAX_ANSWER_BYTES

_PING_TIMEOUT_MS = 3000


def open_channel(
    api: Any, address: Address, tls: Credentials | None, server_name: str = "", ping_after_s: float = 10
) -> Any:
    """`api` is grpc or grpc.aio."""
    options: dict[str, int | str] = {
        "grpc.enable_http_proxy": 0,
        # Otherwise a new channel inherits an old one's connection, and gRPC's own back-off.
        "grpc.use_local_subchannel_pool": 1,
        "grpc.enable_retries": 0,
        "grpc.service_config_disable_resolution": 1,
        "grpc.max_receive_message_length": MAX_ANSWER_BYTES,
        # gRPC's own threads answer pings, so these tell a frozen or unreachable server from a busy one.
        "grpc.keepalive_time_ms": int(1000 * ping_after_s),
        "grpc.keepalive_timeout_ms": _PING_TIMEOUT_MS,
        "grpc.http2.ping_timeout_ms": _PING_TIMEOUT_MS,
        "grpc.http2.max_pings_without_data": 0,
    }
    target = f"dns:///{address}"
    if tls is None:
        return api.insecure_channel(target, list(options.items()))
    if server_name:
        options["grpc.ssl_target_name_override"] = server_name
    credentials = grpc.ssl_channel_credentials(tls.authority, tls.key, tls.certificate)
    return api.secure_channel(target, credentials, list(options.items()))


def reason_of(error: Any) -> str:
    """gRPC's message, without the layers that it came through."""
    details = str(error.details() or error.code().name)
    if error.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
        return "it did not answer in time"
    if error.code() != grpc.StatusCode.UNAVAILABLE:
        return details[:500]
    if "Connection refused" in details:
        return "nothing listens there"
    if any(words in details.lower() for words in ("peer name", "hostname verification")):
        return (
            "TLS failed: the server's certificate was not issued to serve this client. A relay serves only "
            "the agents that `railwright certificates --relay NAME=HOSTS` names"
        )
    if any(word in details.lower() for word in ("ssl", "tls", "verification")):
        return "TLS failed: the server has no certificate, or the two ends do not trust the same authority"
    if "failed to connect" in details and any(word in details for word in ("closed", "reset", "Broken pipe")):
        return "the server hung up, as it does if this client's certificate is missing, foreign or expired"
    return details.rpartition("last error: ")[2][:500]
