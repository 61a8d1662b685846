"""Who is calling, and how much each has asked lately."""

import time
from dataclasses import dataclass
from typing import Any

import grpc

from railwright.watch.plane.identity import Identity, read_identity
from railwright.watch.plane.limits import Bucket, Limits, Refused


@dataclass
class Usage:
    messages: Bucket
    bytes: Bucket
    streams: int = 0


@dataclass(frozen=True)
class Caller:
    identity: Identity | None
    """None without TLS, where whoever can reach loopback may do anything."""
    usage: Usage

    def check_expiry(self) -> None:
        """TLS does so only when a connection is made."""
        if self.identity and self.identity.expires_at < time.time():
            raise Refused(grpc.StatusCode.UNAUTHENTICATED, "the certificate has expired")

    def speaks_for(self, host: str) -> bool:
        return self.identity is None or host in self.identity.hosts


class Callers:
    def __init__(self, limits: Limits, *, has_tls: bool) -> None:
        self._limits, self._has_tls = limits, has_tls
        self._usage: dict[tuple[str, str], Usage] = {}
        """No more than the authority has issued."""
        self._local_operators = self._unused(limits.calls_per_s)

    def reporter(self, context: Any) -> Caller:
        if not self._has_tls:
            return Caller(None, self._unused(self._limits.batches_per_s))
        return self._certified(context, ("agent", "relay"), self._limits.batches_per_s)

    def operator(self, context: Any) -> Caller:
        if not self._has_tls:
            return Caller(None, self._local_operators)
        return self._certified(context, ("operator",), self._limits.calls_per_s)

    def _certified(self, context: Any, roles: tuple[str, ...], per_s: float) -> Caller:
        try:
            identity = read_identity(context.auth_context()["x509_pem_cert"][0])
        except (LookupError, ValueError):
            raise Refused(grpc.StatusCode.UNAUTHENTICATED, "the certificate names no role") from None
        if identity.role not in roles:
            reason = f"the certificate has the role {identity.role}, and this needs {' or '.join(roles)}"
            raise Refused(grpc.StatusCode.PERMISSION_DENIED, reason)
        caller = Caller(identity, self._usage.setdefault((identity.role, identity.name), self._unused(per_s)))
        caller.check_expiry()
        return caller

    def _unused(self, per_s: float) -> Usage:
        limits = self._limits
        return Usage(Bucket(per_s, limits.burst_s), Bucket(limits.bytes_per_s, limits.burst_s))
