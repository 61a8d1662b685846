"""How one agent finds out whether another's host is there. It opens a TCP connection, and sends nothing."""

import asyncio
import errno
import hashlib
import socket
from ipaddress import ip_address
from typing import Literal

from pydantic import Field

from railwright.cluster.fields import Record

Outcome = Literal["answered", "up", "silent", "unknown"]
"""The host's own agent greeted; only a kernel did, or refused; nothing did; or the witness could not try."""

MOST_PROBES = 64
LOOPBACK = "127.0.0.1"


class Probe(Record):
    host: str = Field(max_length=128)
    address: str = Field(max_length=64)
    port: int = Field(ge=1024, le=65535)


class Asked(Record):
    """The notice topic `probes`."""

    port: int = Field(0, ge=0, le=65535)
    timeout_s: float = Field(3.0, gt=0, le=60)
    probes: dict[str, Probe] = Field(default_factory=dict, max_length=MOST_PROBES)
    """Each key is used once, so that no old answer is taken for a new one."""


class Seen(Record):
    """The answer to it."""

    address: str = Field("", max_length=64)
    port: int = 0
    outcomes: dict[str, Outcome] = Field(default_factory=dict, max_length=MOST_PROBES)


def greeting(host: str) -> bytes:
    return b"railwright " + hashlib.sha256(host.encode()).hexdigest()[:16].encode() + b"\n"


def may_probe(address: str, own: str) -> bool:
    """Only a plain address of a host, never a name. Loopback and the network never mix."""
    try:
        far, near = ip_address(address), ip_address(own)
    except ValueError:
        return False
    if far.is_loopback or near.is_loopback:
        return far.is_loopback and near.is_loopback
    # The reserved range of IPv6 holds the addresses that wrap those of IPv4.
    return not (far.is_link_local or far.is_multicast or far.is_unspecified or far.is_reserved)


def own_address(upstream: str) -> str:
    """That by which this host reaches its first controller. It may block, and raises OSError."""
    name = upstream.replace(",", " ").split()[0].rpartition(":")[0].strip("[]")
    family, _, _, _, far = socket.getaddrinfo(name, 1, type=socket.SOCK_DGRAM)[0]
    if ip_address(far[0]).is_loopback:
        return LOOPBACK
    with socket.socket(family, socket.SOCK_DGRAM) as route:
        route.connect(far)  # which only looks the route up
        return str(route.getsockname()[0])


async def probe(target: Probe, own: str, timeout_s: float) -> Outcome:
    if not may_probe(target.address, own):
        return "unknown"
    try:
        # In a thread the kernel keeps the time, so that a busy agent does not take a host for silent.
        return await asyncio.to_thread(_connect, target, timeout_s)
    except (ConnectionRefusedError, ConnectionResetError):
        return "up"
    except TimeoutError:
        return "silent"
    except OSError as error:
        return "silent" if error.errno in (errno.EHOSTUNREACH, errno.EHOSTDOWN) else "unknown"


def _connect(target: Probe, timeout_s: float) -> Outcome:
    expected = greeting(target.host)
    with socket.create_connection((target.address, target.port), timeout_s) as connection:
        try:
            return "answered" if connection.recv(len(expected)) == expected else "up"
        except OSError:
            return "up"
