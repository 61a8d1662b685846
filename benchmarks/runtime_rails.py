"""Real runs on shaped rails, beside the flow engine's prediction: python -m benchmarks.runtime_rails

Hosts are network namespaces, and each rail is a bridge with a token bucket on every port. Nothing is fitted:
the engine is told the rails' speeds and the size of a packet. Needs root. Exits with 1 if a target is missed.
"""

import sys
import time

import numpy as np

import railwright
from tests.runtime.network import MTU_BYTES, shaped_network

SIZE_BYTES, CALLS = 48 * 2**20, 5
# A token bucket counts Ethernet's header, but not its preamble, checksum or gap.
IP_AND_TCP_BYTES, ETHERNET_BYTES = 52, 14
RUNS = [
    (2, (400,), "all_reduce", "ring"),
    (2, (400, 400), "all_reduce", "ring"),
    (2, (400, 100), "all_reduce", "ring"),
    (2, (400, 200, 50), "all_reduce", "ring"),
    (4, (400,), "all_reduce", "ring"),
    (4, (400, 400), "all_reduce", "ring"),
    (4, (400, 100), "all_reduce", "ring"),
    (4, (400,), "all_reduce", "recursive-doubling"),
    (4, (400,), "all_gather", "ring"),
    (4, (400,), "all_to_all", "pairwise"),
    (4, (400,), "all_to_all", "direct"),
    (4, (400,), "broadcast", "ring"),
]


def measured_s(hosts: int, rails_mbps: tuple[int, ...], collective: str, algorithm: str) -> float:
    def body(comm):
        out = np.zeros(SIZE_BYTES // 4, np.float32)
        array = np.ones(len(out) // hosts if collective == "all_gather" else len(out), np.float32)
        times = []
        for _ in range(1 + CALLS):
            comm.barrier()
            began = time.perf_counter()
            getattr(comm, collective)(array, out, algorithm=algorithm)
            times.append(time.perf_counter() - began)
        assert (out == (hosts if collective == "all_reduce" else 1)).all()
        return times[1:]

    with shaped_network(hosts, rails_mbps) as network:
        return float(np.median(np.max(network.on_ranks(body), axis=0)))


def predicted_s(hosts: int, rails_mbps: tuple[int, ...], collective: str, algorithm: str) -> float:
    speed = f"{max(rails_mbps)}Mbps"
    cluster = {
        "nodes": hosts,
        "node": {"preset": "cpu-hpc", "gpus": 1, "nics": len(rails_mbps), "nic_speed": speed},
        "fabric": {
            "transport": "tcp",
            "topology": "single-switch",
            "switch": {"speed": speed},
            "planes": len(rails_mbps),
            "load_balancing": "dqplb",
            "mtu": MTU_BYTES - IP_AND_TCP_BYTES,
            "packet": {"header": IP_AND_TCP_BYTES + ETHERNET_BYTES},
        },
        "faults": [
            {"degraded": f"plane{rail}-leaf0", "to": f"{mbps}Mbps"}
            for rail, mbps in enumerate(rails_mbps)
            if mbps < max(rails_mbps)
        ],
    }
    fabric = railwright.build_fabric(railwright.load_cluster(cluster))
    (result,) = railwright.simulate_collective(fabric, collective, SIZE_BYTES, algorithm=algorithm).results
    return result.time_us / 1e6


def main() -> bool:
    print(
        "| Hosts | Rails, Mb/s | Call | Measured, s | Predicted, s | Error | Times one rail | Of their sum |"
    )
    print("|--:|---|---|--:|--:|--:|--:|--:|")
    times, is_met = {}, True
    for run in RUNS:
        hosts, rails, collective, algorithm = run
        real = times[run] = measured_s(*run)
        predicted = predicted_s(*run)
        gain = times[hosts, rails[:1], collective, algorithm] / real
        share = gain * rails[0] / sum(rails)
        is_met &= abs(predicted / real - 1) <= 0.1 and share >= (0.9 if len(set(rails)) == 1 else 0.85)
        cells = [
            hosts,
            " + ".join(map(str, rails)),
            f"{collective}, {algorithm}",
            f"{real:.3f}",
            f"{predicted:.3f}",
        ]
        cells += [
            f"{predicted / real - 1:+.1%}",
            *([f"{gain:.2f}", f"{share:.0%}"] if rails[1:] else ["", ""]),
        ]
        print(f"| {' | '.join(map(str, cells))} |", flush=True)
    return is_met


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
