"""The simulated switches' counters, under the names that gnmic gives OpenConfig's."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_STATE, _ETHERNET = "interfaces_interface_state_", "interfaces_interface_ethernet_state_counters_"
_NEIGHBOUR = "lldp_interfaces_interface_neighbors_neighbor_state_"
_METRICS = {
    f"{_STATE}counters_out_octets": "tx_bytes_phy",
    f"{_STATE}counters_out_pkts": "tx_packets_phy",
    f"{_STATE}counters_in_discards": "rx_discards_phy",
    f"{_STATE}counters_out_discards": "tx_discards_phy",
    f"{_ETHERNET}in_crc_errors": "rx_crc_errors_phy",
    f"{_ETHERNET}in_mac_pause_frames": "rx_prio3_pause",
    f"{_ETHERNET}out_mac_pause_frames": "tx_prio3_pause",
}


@dataclass(frozen=True)
class SwitchPort:
    switch: str
    name: str
    counts: Mapping[str, int]
    is_up: bool
    transitions: int
    peer: str
    peer_port: str


def metrics_text(ports: Iterable[SwitchPort]) -> str:
    lines: dict[str, list[str]] = {"railwright_simulated": [" 1"]}
    for port in ports:
        own = f'interface_name="{port.name}",source="{port.switch}"'
        samples = [(metric, "", port.counts[name]) for metric, name in _METRICS.items()]
        samples += [
            (f"{_STATE}counters_link_transitions", "", port.transitions),
            (f"{_STATE}oper_status", f',oper_status="{"UP" if port.is_up else "DOWN"}"', 1),
        ]
        if port.is_up:
            samples += [
                (f"{_NEIGHBOUR}system_name", f',neighbor_id="1",system_name="{port.peer}"', 1),
                (f"{_NEIGHBOUR}port_id", f',neighbor_id="1",port_id="{port.peer_port}"', 1),
            ]
        for metric, labels, value in samples:
            lines.setdefault(metric, []).append(f"{{{own}{labels}}} {value}")
    return "".join(f"{metric}{rest}\n" for metric, rests in lines.items() for rest in rests)


@contextmanager
def serving_metrics(text: Callable[[], str]) -> Iterator[str]:
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            body = text().encode()
            with suppress(OSError):  # the agent has gone
                self.send_response(200)
                self.send_header("Content-Type", "text/plain; version=0.0.4")
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/metrics"
        finally:
            server.shutdown()
