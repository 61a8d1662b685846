"""The counters of every port, from any tool, as one table under a few common names."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from railwright.arrays import Flags, Floats, floats
from railwright.cluster.units import format_time
from railwright.facts.counters import Counters
from railwright.facts.network import PortCounters

# Each common name, and what the tools call it. Of several in one column, the one that grew most counts,
# as they may overlap.
_MEANINGS = {
    "link_downs": r"link_down_events_phy|link_downed|LinkDownedCounter|Link Down Counter|"
    r"carrier_down_count|link-downs",
    "corrupt": r"rx_crc_errors(_phy)?|rx_symbol_err_phy|rx_pcs_symbol_err_phy|rx_icrc_encapsulated|"
    r"symbol_error|"
    r"port_rcv_errors|SymbolErrorCounter|PortRcvErrors|Effective Physical Errors|Symbol Errors|"
    r"Align(-Err)?|FCS(-Err)?|Symbol(-Err)?|RX_ERR|mac_rx_fcs_err_pkt_num|mac_rx_bad_pkt_num|"
    r"roce_rx_err_pkt_num|in-(crc|fcs)-errors|in-symbol-error|fec-uncorrectable-blocks",
    "oversize": r"rx_oversize_pkts_phy|Giants",
    "discards": r"[rt]x_discards_phy|port_xmit_discards|PortXmitDiscards|(Out|In)Discards|[RT]X_DRP|"
    r"(in|out)-discards|rx_prio\d_discards",
    "host_discards": r"rx_prio\d_cong_discard",
    "no_route": r"sim_rx_no_route",
    "resent": r"packet_seq_err|out_of_sequence|implied_nak_seq_err|roce_adp_retrans|roce_new_pkt_rty_num",
    "timeouts": r"local_ack_timeout_err",
    "retries_exceeded": r"req_transport_retries_exceeded",
    "pauses_sent": r"tx_prio\d_pause|tx_pause_ctrl_phy|Tx PFC\d|TxPPP|mac_tx_pfc_pkt_num|"
    r"mac_tx_mac_pause_num|out-mac-pause-frames",
    "pauses_received": r"rx_prio\d_pause|rx_pause_ctrl_phy|Rx PFC\d|RxPPP|mac_rx_pfc_pkt_num|"
    r"mac_rx_mac_pause_num|in-mac-pause-frames",
    "pausing_us": r"tx_prio\d_pause_duration|tx_global_pause_duration",
    "paused_us": r"rx_prio\d_pause_duration|rx_global_pause_duration",
    "storm_events": r"tx_pause_storm_error_events",
    # In bytes. Only SONiC's TX_OK is in packets, which serves to compare the ports of one switch.
    "sent": r"tx_bytes(_phy)?|port_xmit_data|PortXmitData|mac_tx_total_oct_num|out-octets|TX_OK",
    # Bits or blocks, so a port can be compared only with its own past.
    "corrected": r"rx_corrected_bits_phy|fec-corrected-blocks",
    "congestion_notices": r"rp_cnp_handled|roce_rx_cnp_pkt_num",
    "packets_sent": r"tx_packets(_phy)?|port_xmit_packets|PortXmitPkts|mac_tx_total_pkt_num|out-pkts",
    **{f"sent_{p}": rf"tx_prio{p}_bytes" for p in range(8)},
    **{f"pauses_{p}": rf"[rt]x_prio{p}_pause" for p in range(8)},
    **{f"overflows_{p}": rf"rx_prio{p}_(buf_discard|discards)" for p in range(8)},
}
NAMES = tuple(_MEANINGS)
_LARGEST = 2**62


@lru_cache(100_000)
def columns_of(name: str) -> tuple[int, ...]:
    return tuple(i for i, names in enumerate(_MEANINGS.values()) if re.fullmatch(names, name))


def scale_of(name: str) -> int:
    """What one count is worth in its column. InfiniBand counts data in words of four bytes."""
    return 4 if name in ("port_xmit_data", "PortXmitData") else 1


@dataclass(frozen=True, eq=False)
class PortTable:
    counters: Counters
    """With two samples: zero, and the increase."""
    is_fresh: Flags
    """Whether the increase is that of a known interval, rather than of the port's whole life."""
    span_s: Floats
    """NaN if it is not known."""
    on_switch: Flags
    facts: Sequence[PortCounters]
    """The last sample of each port."""
    earlier: Sequence[PortCounters | None]
    """Its first, if it was read more than once."""

    @cached_property
    def _increase(self) -> np.ndarray:
        return np.asarray(self.counters.values[:, :, 1] - self.counters.values[:, :, 0])

    def __getitem__(self, name: str) -> np.ndarray:
        return self._increase[:, NAMES.index(name)]

    def when(self, row: int) -> str:
        if not self.is_fresh[row]:
            return "since its counters were cleared"
        return "between two samples" if np.isnan(self.span_s[row]) else f"in {format_time(self.span_s[row])}"

    def per_priority(self, name: str) -> np.ndarray:
        first = NAMES.index(f"{name}_0")
        return self._increase[:, first : first + 8]

    def share_of_time(self, name: str) -> Floats:
        return floats(np.nan_to_num(self[name] / 1e6 / np.maximum(self.span_s, 1e-12)))

    def quoted(self, row: int, name: str) -> PortCounters:
        """The port's fact, quoting the tool's own name for a column."""
        fact, column = self.facts[row], NAMES.index(name)
        grown = _grown(self.earlier[row], fact)
        own = max((n for n in grown if column in columns_of(n)), key=grown.__getitem__, default=name)
        at = fact.at._replace(text=f"{fact.port} {own}: {fact.values.get(own, 0)}")
        return PortCounters(at, fact.port, {})


def port_table(facts: Sequence[PortCounters]) -> PortTable:
    series: dict[tuple[str, str, str], list[PortCounters]] = defaultdict(list)
    for fact in facts:
        # Samples of one port come from one tool, which the first name tells. A port with no name has no twin.
        is_named = fact.port not in ("port", "NPU") or not fact.at.file
        series[fact.host, fact.port, next(iter(fact.values), "") if is_named else _stem(fact.at.file)].append(
            fact
        )
    values = np.zeros((len(series), len(NAMES), 2), np.int64)
    first, last, spans, fresh = [], [], [], []
    for row, samples in enumerate(series.values()):
        samples.sort(key=lambda fact: (fact.time_s or 0, sum(fact.values.values())))
        first.append(samples[0] if len(samples) > 1 else None)
        for name, count in _grown(first[-1], samples[-1]).items():
            for column in columns_of(name) if count else ():
                values[row, column, 1] = max(values[row, column, 1], min(count * scale_of(name), _LARGEST))
        first_s, last_s = samples[0].time_s, samples[-1].time_s
        timed_s = last_s - first_s if first_s is not None and last_s is not None else None
        spans.append((timed_s if len(samples) > 1 else samples[0].since_s) or np.nan)
        fresh.append(len(samples) > 1 or (samples[0].since_s or np.inf) < 3600)
        last.append(samples[-1])
    places = tuple(f"{fact.host}/{fact.port}" for fact in last)
    counters = Counters(places, NAMES, floats([0, 1]), values, "evidence")
    on_switch = np.array([fact.on_switch for fact in last], bool)
    return PortTable(counters, np.array(fresh, bool), floats(spans), on_switch, last, first)


def _grown(first: PortCounters | None, last: PortCounters) -> Mapping[str, int]:
    """A counter that fell was cleared in between."""
    if first is None:
        return last.values
    return {
        name: count - before if (before := first.values.get(name, 0)) <= count else count
        for name, count in last.values.items()
    }


def _stem(file: str) -> str:
    return re.sub(r"before|after|[-_.]t?\d+(?=\.\w+$|$)", "", file)
