"""What counters say about loss and pauses. Each rule works on whole columns."""

from collections.abc import Iterator

import numpy as np

from railwright.cluster.units import plural
from railwright.doctor import needs
from railwright.doctor.case import Case, grouped
from railwright.doctor.rule import Hit, Need, Unchecked, rule

_TWO_SAMPLES = Need(
    "two samples of the counters, as `railwright collect` takes", lambda case: case.ports.is_fresh.any()
)
_AGAIN = "railwright collect, which samples the counters twice, while a job runs"
_STORM_SHARE, _DEADLOCK_SHARE = 0.1, 0.8
# A pause of 65,535 quanta is repeated about 12,000 times a second at 200 Gb/s, and more on faster links.
_STORM_FRAMES_PER_S = 5000
_WATCHDOG_US = 100_000


def _worst_first(counts: np.ndarray, chosen: np.ndarray) -> list[int]:
    rows = chosen.nonzero()[0]
    return list(rows[np.argsort(-counts[rows], kind="stable")].tolist())


@rule("network.link-errors", needs.COUNTERS, needs.MLX5_COUNTERS, 82, ("retries", "slow", "resends", "hang"))
def link_errors(case: Case) -> Iterator[Hit]:
    """A link corrupts packets: CRC or symbol errors.

    Any between two samples count, and 100 over a port's life.
    """
    table, errors = case.ports, case.ports["corrupt"]
    for row in _worst_first(errors, errors > 0):
        fact, is_many = table.quoted(row, "corrupt"), table.is_fresh[row] or errors[row] >= 100
        summary = f"It counted {plural(int(errors[row]), 'CRC or symbol error')} {table.when(row)}."
        fix = "Clean the connectors, and then replace the cable or the optics."
        is_serious = table.is_fresh[row] and errors[row] >= 10
        yield Hit(
            [fact],
            "",
            summary,
            fix,
            "suspect" if not is_many else "error" if is_serious else "warning",
            "" if table.is_fresh[row] else _AGAIN,
            places=case.link_places(fact.host, fact.port),
        )


@rule(
    "network.pause-storm",
    needs.either(_TWO_SAMPLES, needs.formats("`show pfcwd stats`", "sonic-pfcwd")),
    needs.MLX5_COUNTERS,
    87,
    ("retries", "slow", "hang", "resends"),
)
def pause_storm(case: Case) -> Iterator[Hit]:
    """A NIC pauses its link much of the time, and the pauses spread from there.

    A switch that pauses only passes congestion on. The source is a host that sends pauses, for over a tenth
    of the time or at over 5,000 frames a second; or the neighbour of a queue that the watchdog has shut.
    """
    table = case.ports
    pausing, paused = table.share_of_time("pausing_us"), table.share_of_time("paused_us")
    frames_per_s = table.share_of_time("pauses_sent") * 1e6
    # Without a known interval, only the pause time itself or a great many frames can tell.
    is_long = (
        table.is_fresh & np.isnan(table.span_s) & ((table["pausing_us"] > 1e6) | (table["pauses_sent"] > 1e5))
    )
    is_source = ~table.on_switch & (
        (pausing > _STORM_SHARE)
        | ((frames_per_s > _STORM_FRAMES_PER_S) & (pausing == 0))
        | is_long
        | (table["storm_events"] > 0)
    )
    victims = np.count_nonzero(
        (paused > _STORM_SHARE / 10) | (table.is_fresh & (table["pauses_received"] > 1000))
    )
    fix = (
        "That host does not drain its NIC: check its PCIe link, "
        "its memory bandwidth and the NIC's firmware. Turn the switch's PFC watchdog on."
    )
    for row in _worst_first(pausing + table["pauses_sent"] * 1e-12, is_source):
        fact = table.quoted(
            row,
            "pausing_us"
            if table["pausing_us"][row]
            else "pauses_sent"
            if table["pauses_sent"][row]
            else "storm_events",
        )
        amount = (
            f"for {min(1, pausing[row]):.0%} of the time"
            if pausing[row]
            else f"with {table['pauses_sent'][row]:,} frames"
        )
        spread = f", and {plural(int(victims), 'port')} in all are held up" if victims else ""
        yield Hit(
            [fact],
            fact.port,
            f"This NIC is the source of a PFC pause storm: it pauses its link {amount}{spread}.",
            fix,
            "error" if table.is_fresh[row] else "warning",
        )
    for row in _worst_first(
        table["pauses_sent"], ~table.on_switch & ~table.is_fresh & ~is_source & (table["pauses_sent"] > 1e6)
    ):
        fact = table.quoted(row, "pauses_sent")
        yield Hit(
            [fact],
            fact.port,
            f"This NIC has sent {table['pauses_sent'][row]:,} pause frames in its life, "
            "so its host is at times too slow.",
            fix,
            "suspect",
            _AGAIN,
            weight=30,
        )
    for event in case.events("watchdog"):
        if event["status"] == "stormed" or event["detected"] != "0":
            peer, is_on = case.peers.get((event.host, event["port"])), event["status"] == "stormed"
            summary = (
                f"The PFC watchdog {'has shut' if is_on else 'once shut'} priority {event['priority']} "
                f"for a pause storm from {'/'.join(peer) if peer else 'the device behind this port'}."
            )
            yield Hit(
                [event],
                event["port"],
                summary,
                fix,
                "error" if is_on else "info",
                group="watchdog",
                places=case.link_places(event.host, event["port"]),
                weight=80,
            )


@rule("network.loop", _TWO_SAMPLES, needs.SONIC_COMMANDS, 83, ("retries", "hang", "slow", "resends"))
def loop(case: Case) -> Iterator[Hit]:
    """Two switches pause each other for good or until the watchdog acts, or packets run out of hops.

    That is a routing loop, and the PFC deadlock that it causes.
    """
    table = case.ports
    mutual = np.minimum(table.share_of_time("pausing_us"), table.share_of_time("paused_us"))
    # A watchdog breaks the deadlock each time, so it shows as long and equal pauses, and as its discards.
    shorter_us = np.minimum(table["pausing_us"], table["paused_us"])
    is_equal = shorter_us > 0.99 * np.maximum(table["pausing_us"], table["paused_us"])
    is_broken = table.is_fresh & is_equal & (shorter_us > _WATCHDOG_US) & (table["discards"] > 0)
    is_loop = table.on_switch & ((mutual > _DEADLOCK_SHARE) | is_broken | (table["no_route"] > 0))
    for row in _worst_first(mutual + table["no_route"], is_loop):
        fact = table.quoted(row, "no_route" if table["no_route"][row] else "paused_us")
        words = (
            f"{table['no_route'][row]:,} packets ran out of hops or routes here"
            if table["no_route"][row]
            else f"Both ends pause each other {mutual[row]:.0%} of the time"
        )
        summary, fix = (
            f"{words}, as in a routing loop or a PFC deadlock.",
            "Compare the routes at both ends, and turn the PFC watchdog on.",
        )
        yield Hit(
            [fact],
            "",
            summary,
            fix,
            "error",
            "traceroute, between the hosts that fail",
            places=case.link_places(fact.host, fact.port),
            weight=None if table["no_route"][row] else 50,
        )


@rule("network.lossless-drops", needs.COUNTERS, needs.MLX5_COUNTERS, 79, ("retries", "slow", "resends"))
def lossless_drops(case: Case) -> Iterator[Hit]:
    """A priority that has PFC still overflows its buffer.

    Its headroom is too small for the link, or the far end ignores pauses.
    """
    table = case.ports
    has_pfc = table.per_priority("pauses").any(axis=0)
    overflows = (table.per_priority("overflows") * has_pfc).max(axis=1, initial=0)
    for row in _worst_first(overflows, overflows > 0):
        priority = int((table.per_priority("overflows")[row] * has_pfc).argmax())
        fact = table.quoted(row, f"overflows_{priority}")
        summary = (
            f"It dropped {plural(int(overflows[row]), 'packet')} of the lossless priority {priority} "
            f"{table.when(row)}, for lack of headroom."
        )
        fix = (
            "Raise its PFC headroom or its cable length setting, "
            "and check that the far end has PFC on this priority."
        )
        yield Hit([fact], fact.port, summary, fix, "error" if table.is_fresh[row] else "suspect")


@rule("network.retransmissions", needs.COUNTERS, needs.MLX5_COUNTERS, 8, shows="resends")
def retransmissions(case: Case) -> Iterator[Hit]:
    """RDMA packets are lost and sent again, or switches discard them.

    This is a symptom. Counts over a port's whole life are only information.
    """
    table = case.ports
    in_network = "Look for a link with errors, and for RoCE traffic outside the lossless priority."
    in_host = "The host is congested, and not the network. Check the NIC's PCIe link and its NUMA node."
    for name, what, fix in (
        ("retries_exceeded", "broken connection", in_network),
        ("timeouts", "ACK timeout", in_network),
        ("resent", "sequence error", in_network),
        ("discards", "discarded packet", in_network),
        ("host_discards", "discarded packet", in_host),
    ):
        counts = table[name]
        for row in _worst_first(
            counts, counts >= (1 if name == "retries_exceeded" else np.where(table.is_fresh, 10, 1000))
        ):
            fact = table.quoted(row, name)
            summary = f"It counted {plural(int(counts[row]), what)} {table.when(row)}."
            yield Hit(
                [fact],
                fact.port,
                summary,
                fix,
                "warning" if table.is_fresh[row] else "info",
                _AGAIN,
                name if name.endswith("discards") else "",
            )


@rule(
    "network.uneven-uplinks",
    Need("a switch's counters, and its LLDP neighbours", lambda case: _uplinks(case)),
    needs.nccl_issue(325),
    35,
    ("slow",),
)
def uneven_uplinks(case: Case) -> Iterator[Hit | Unchecked]:
    """One uplink of a switch carries over twice the mean.

    ECMP always collides a little, so this is a suspect only when something is slow.
    """
    table = case.ports
    for rows in _uplinks(case).values():
        sent = table["sent"][rows]
        if sent.max() > 2 * sent.mean():
            fact = table.quoted(rows[int(sent.argmax())], "sent")
            summary = (
                f"It carries {sent.max() / sent.mean():.1f} times the mean of the switch's {len(rows)} "
                f"uplinks, and {np.count_nonzero(sent < sent.mean() / 10)} are idle."
            )
            fix = (
                "Give each tier its own hash seed, raise NCCL_IB_QPS_PER_CONNECTION, "
                "or turn adaptive routing on."
            )
            yield Hit([fact], fact.port, summary, fix, "suspect")


def _uplinks(case: Case) -> dict[str, list[int]]:
    """Per leaf, the rows of its ports that lead to other switches."""
    table = case.ports
    switches = {fact.host for fact in table.facts if fact.on_switch}
    peers = {
        row: case.peers.get((fact.host, fact.port), ("", ""))[0]
        for row, fact in enumerate(table.facts)
        if fact.on_switch
    }

    def is_switch(name: str) -> bool:
        return name in switches or "spine" in name.lower()

    leaves = {
        table.facts[row].host for row, peer in peers.items() if peer and not is_switch(peer)
    } or switches
    up = grouped((row for row, peer in peers.items() if is_switch(peer)), lambda row: table.facts[row].host)
    return {host: rows for host, rows in up.items() if host in leaves and len(rows) > 2}
