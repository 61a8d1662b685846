"""Whether a change has hurt, from what each host sent before and after it, in bytes a second."""

import math
import statistics
import zlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass

Rates = Mapping[str, float]

BUSY_BYTES_PER_S = 1e6
"""Below this a host is idle. It is well above what management traffic gives an RDMA port."""


@dataclass(frozen=True)
class Verdict:
    is_good: bool
    reason: str


def busy(rates: Rates) -> list[str]:
    return [host for host, rate in rates.items() if rate >= BUSY_BYTES_PER_S]


def place(version: str, host: str) -> float:
    """From 0 to 1. Every leader draws the same, and every version another."""
    return zlib.crc32(f"{host} {version} {host}".encode()) * 2654435761 % 2**32 / 2**32


def choose_canaries(version: str, hosts: Collection[str], before: Rates, share: float) -> list[str]:
    """Among those that carry the traffic, and not those that only acknowledge it."""
    least = max(BUSY_BYTES_PER_S, statistics.fmean(before.values()) / 2) if before else math.inf
    among = [host for host in hosts if before.get(host, 0) >= least] or list(hosts)
    return sorted(among, key=lambda host: place(version, host))[: math.ceil(share * len(among))]


def judge(before: Rates, after: Rates, changed: Collection[str], tolerance: float) -> Verdict:
    """Hosts that were idle before say nothing, and a job that starts on them must not hide a loss."""
    known, own = [host for host in busy(before) if host in after], set(changed)
    groups = [h for h in known if h in own], [h for h in known if h not in own], known
    mine, theirs, both = (
        sum(after[h] for h in group) / sum(before[h] for h in group) if group else None for group in groups
    )
    if mine is None or both is None:
        return Verdict(False, "The hosts that changed were idle, which proves nothing.")
    figures, least = f"Bandwidth changed by {mine - 1:+.0%} on the hosts that have it", 1 - tolerance
    if theirs is None:
        return Verdict(mine >= least, f"{figures}.")
    figures += f", and by {theirs - 1:+.0%} on the others"
    if mine < least * min(theirs, 1):
        return Verdict(False, f"{figures}.")
    if mine < least:
        # One slow host slows its whole collective, so a fall everywhere does not clear the change.
        return Verdict(False, f"{figures}. The load may have fallen, but that cannot be told from harm.")
    if mine < least * theirs:
        return Verdict(False, f"{figures}. It falls behind them.")
    if theirs < least and both < 1 + tolerance:
        return Verdict(False, f"{figures}. It may gain only by starving them.")
    return Verdict(True, f"{figures}.")


def typical_rate(before: Rates, during: Rates) -> float:
    """A geometric mean, so that starving some hosts does not pay. 0 if all are idle."""
    if not busy(during):
        return 0.0
    hosts = {*busy(before), *busy(during)} & during.keys()
    return statistics.geometric_mean(max(during[host], BUSY_BYTES_PER_S) for host in hosts)
