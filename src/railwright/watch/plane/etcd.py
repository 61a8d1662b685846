"""The store of controllers that elect a leader.

Whoever creates the key `leader`, on a lease, leads. The revision that created it is the term.
"""

import asyncio
import logging
import random
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import grpc
from aetcd import rpc
from aetcd.utils import prefix_range_end

from railwright.errors import bad_input
from railwright.watch.plane.addresses import Address
from railwright.watch.plane.channels import open_channel, reason_of
from railwright.watch.plane.identity import TlsFolder
from railwright.watch.plane.store import VERSION, Deposed

LEASE_S = 6
# A leader stops this long before etcd could let another start, in case their clocks run at different rates.
_MARGIN_S = 0.5
_RENEW_S, _POLL_S, _CALL_S, _LOAD_S = 1.0, 0.25, 1.5, 10.0
_log = logging.getLogger("railwright.watch")

Call = Callable[[Any], Awaitable[Any]]
"""Gets a channel. It may be made twice."""


def _now_s() -> float:
    """Unlike the monotonic clock, this one goes on while the machine is suspended."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


class _Unreachable(Exception):
    pass


class _Endpoints:
    """aetcd's own client has one endpoint and no TLS, so its stubs are used on our channels."""

    def __init__(self, addresses: Sequence[Address], tls: TlsFolder | None) -> None:
        self._addresses, self._tls = addresses, tls
        self._index = 0
        self._channel: Any = None

    async def ask(self, call: Call, deadline_s: float = _CALL_S) -> Any:
        """After a failure, the next call goes to the next endpoint."""
        address = self._addresses[self._index]
        if self._channel is None:
            self._channel = open_channel(grpc.aio, address, self._tls.current() if self._tls else None)
        channel = self._channel
        try:
            async with asyncio.timeout(deadline_s):
                return await call(channel)
        except (grpc.RpcError, TimeoutError, asyncio.InvalidStateError) as error:
            if channel is self._channel:  # it closes when the other calls on it have ended
                self._channel, self._index = None, (self._index + 1) % len(self._addresses)
            reason = reason_of(error) if isinstance(error, grpc.RpcError) else "it did not answer in time"
            raise _Unreachable(f"etcd at {address}: {reason}") from None

    async def close(self) -> None:
        if self._channel is not None:
            await self._channel.close()


class EtcdStore:
    def __init__(self, addresses: Sequence[Address], prefix: str, tls: TlsFolder | None = None) -> None:
        self._etcd, self._prefix = _Endpoints(addresses, tls), prefix.rstrip("/") + "/"
        self._leader_key, self._version_key, self._state = (
            (self._prefix + name).encode() for name in ("leader", "version", "state/")
        )
        self._lease = self._writes = 0
        self._leads_until_s, self._trouble = 0.0, ""
        self._renewing: asyncio.Task[None] | None = None
        self._writing = asyncio.Lock()

    def leads(self) -> bool:
        return _now_s() < self._leads_until_s

    async def campaign(self) -> int:
        said = ""
        while True:
            try:
                if term := await self._stand():
                    self._trouble, self._renewing = "", asyncio.create_task(self._renew())
                    return term
                news, pause_s = "Standing by: another controller leads", _POLL_S
            except _Unreachable as error:
                news, pause_s = f"Waiting for {error}", 4 * _POLL_S
            if news[:10] != said[:10]:
                _log.info("%s", said := news)
            await asyncio.sleep(random.uniform(pause_s / 2, pause_s))

    async def _stand(self) -> int:
        if await self._get(self._leader_key):
            return 0
        versions = await self._get(self._version_key)
        if versions and not (versions[0].value.isdigit() and int(versions[0].value) <= VERSION):
            raise bad_input("a later railwright wrote it", f"etcd's {self._prefix}", "Upgrade railwright.")
        asked_s, grant = _now_s(), rpc.LeaseGrantRequest(TTL=LEASE_S)
        lease = await self._etcd.ask(lambda channel: rpc.LeaseStub(channel).LeaseGrant(grant))
        self._lease, self._writes = lease.ID, 0
        claim = rpc.TxnRequest(
            compare=[rpc.Compare(key=self._leader_key, target=rpc.Compare.CREATE, create_revision=0)],
            success=[
                _put(self._leader_key, self._stamp(0), lease.ID),
                _put(self._version_key, b"%d" % VERSION),
            ],
        )
        answer = await self._etcd.ask(lambda channel: rpc.KVStub(channel).Txn(claim))
        if not answer.succeeded:
            return 0
        self._leads_until_s = asked_s + LEASE_S - _MARGIN_S
        return int(answer.header.revision)

    async def _renew(self) -> None:
        async def keep_alive(channel: Any) -> Any:
            call = rpc.LeaseStub(channel).LeaseKeepAlive([rpc.LeaseKeepAliveRequest(ID=self._lease)])
            try:
                return await call.read()
            finally:
                call.cancel()

        while self.leads():
            asked_s = _now_s()
            try:
                kept = await self._etcd.ask(keep_alive)
                # A member that is cut off may still renew a lease, but it cannot answer a read.
                holders = [each.lease for each in await self._get(self._leader_key)]
            except _Unreachable as error:
                self._trouble = str(error)
                await asyncio.sleep(_POLL_S / 2)
                continue
            if not kept or kept.TTL <= 0 or holders != [self._lease]:
                self._leads_until_s = 0.0
            elif self.leads():  # a term that has lapsed stays over
                self._leads_until_s, self._trouble = asked_s + LEASE_S - _MARGIN_S, ""
                await asyncio.sleep(_RENEW_S)

    async def load(self) -> dict[str, bytes]:
        request = rpc.RangeRequest(key=self._state, range_end=prefix_range_end(self._state))
        answer = await self._insist(lambda channel: rpc.KVStub(channel).Range(request), _LOAD_S)
        return {
            each.key.removeprefix(self._state).decode(errors="replace"): each.value for each in answer.kvs
        }

    async def write(self, values: Mapping[str, bytes], removed: Iterable[str] = ()) -> None:
        changes = [_put(self._state + key.encode(), value) for key, value in values.items()]
        changes += (
            rpc.RequestOp(request_delete_range=rpc.DeleteRangeRequest(key=self._state + key.encode()))
            for key in set(removed) - set(values)
        )
        lease = self._lease
        async with self._writing:
            if lease != self._lease:
                raise Deposed("its term is over")
            # Each write needs the stamp of the one before. So none takes effect after its term, and one
            # that is sent again takes effect once, and never after a later one.
            before, after = self._stamp(self._writes), self._stamp(self._writes + 1)
            request = rpc.TxnRequest(
                compare=[rpc.Compare(key=self._leader_key, target=rpc.Compare.VALUE, value=before)],
                success=[_put(self._leader_key, after, lease), *changes],
                failure=[rpc.RequestOp(request_range=rpc.RangeRequest(key=self._leader_key))],
            )
            answer = await self._insist(lambda channel: rpc.KVStub(channel).Txn(request), 2 * _CALL_S)
            found = [] if answer.succeeded else answer.responses[0].response_range.kvs
            if lease != self._lease or not (answer.succeeded or [each.value for each in found] == [after]):
                raise Deposed("etcd no longer has it as the leader")
            self._writes += 1

    async def confirm(self) -> None:
        if not self.leads():
            raise Deposed(self._trouble or "its lease in etcd has lapsed")

    async def resign(self) -> None:
        """So that the next need not wait for the lease to end."""
        self._leads_until_s, revoke = 0.0, rpc.LeaseRevokeRequest(ID=self._lease)
        if self._renewing:
            self._renewing.cancel()
            await asyncio.wait([self._renewing])
        with suppress(_Unreachable):
            await self._etcd.ask(lambda channel: rpc.LeaseStub(channel).LeaseRevoke(revoke))

    async def close(self) -> None:
        await self._etcd.close()

    async def _insist(self, call: Call, deadline_s: float) -> Any:
        """For as long as a lease lasts, and no longer than this one does."""
        end_s = _now_s() + LEASE_S
        while True:
            await self.confirm()
            try:
                return await self._etcd.ask(call, deadline_s)
            except _Unreachable as error:
                if _now_s() > end_s:  # such as when etcd is full
                    raise Deposed(str(error)) from None
                await asyncio.sleep(_POLL_S / 2)

    async def _get(self, key: bytes) -> Any:
        request = rpc.RangeRequest(key=key)
        return (await self._etcd.ask(lambda channel: rpc.KVStub(channel).Range(request))).kvs

    def _stamp(self, writes: int) -> bytes:
        return b"%x/%d" % (self._lease, writes)


def _put(key: bytes, value: bytes, lease: int = 0) -> Any:
    return rpc.RequestOp(request_put=rpc.PutRequest(key=key, value=value, lease=lease))
