"""All-reduce beside Gloo and Open MPI: python -m benchmarks.runtime_speed

Each peer is met through its own kind of call: Gloo by `torch.distributed.all_reduce` on both sides, and
Open MPI by a method on a NumPy array. The libraries take turns for several rounds, and the median counts.
Needs PyTorch, mpi4py and Open MPI. Exits with 1 if a target is missed.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from railwright.cluster.units import format_size

KIB, MIB, ROUNDS = 2**10, 2**20, 3
SIZES = [KIB, 16 * KIB, 256 * KIB, MIB, 8 * MIB, 64 * MIB]
RANK = Path(__file__).with_name("runtime_rank.py")
PEERS = {"gloo": ("Gloo", "backend"), "mpi": ("Open MPI", "railwright")}
TARGETS = {
    ("shm", "gloo"): {KIB: 10, MIB: 2, 64 * MIB: 1.5},
    ("shm", "mpi"): {size: 1 for size in SIZES if size >= MIB},
    ("tcp", "gloo"): dict.fromkeys(SIZES, 1),
}


def times_us(library: str, transport: str, ranks: int, sizes: list[int]) -> np.ndarray:
    """Of the slowest rank."""
    environment = os.environ | {
        "WORLD_SIZE": str(ranks),
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
        "GLOO_SOCKET_IFNAME": "lo",
        "RAILWRIGHT_RAILS": "lo",
        "RAILWRIGHT_TRANSPORT": "tcp" if transport == "tcp" else "auto",
    }
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, str(RANK), library, folder, *map(str, sizes)]
        if library == "mpi":
            # As by default, it binds two ranks to their cores, and yields if there are more ranks than cores.
            options = "--allow-run-as-root --oversubscribe --mca pml ob1 --mca oob_tcp_if_include lo"
            options += (
                f" --mca btl_tcp_if_include lo --mca btl self,{'tcp' if transport == 'tcp' else 'vader'}"
            )
            started = [
                subprocess.Popen(["mpirun", "-n", str(ranks), *options.split(), *command], env=environment)
            ]
        else:
            started = [subprocess.Popen(command, env=environment | {"RANK": str(r)}) for r in range(ranks)]
        try:
            assert not any(process.wait(300) for process in started), library
        finally:
            for process in started:
                process.kill()
        return np.max([json.loads(path.read_text()) for path in Path(folder).glob("rank*.json")], axis=0)


def table(title: str, transport: str, ranks: int, sizes: list[int]) -> bool:
    libraries = [name for peer, (_, ours) in PEERS.items() for name in (peer, ours)]
    rounds = [[times_us(library, transport, ranks, sizes) for library in libraries] for _ in range(ROUNDS)]
    medians = dict(zip(libraries, np.median(rounds, axis=0), strict=True))
    print(
        f"\n{title}\n\n| Size |" + "".join(f" {PEERS[peer][0]}, µs | railwright | Ratio |" for peer in PEERS)
    )
    print("|--:|" + "--:|--:|--:|" * len(PEERS))
    is_met = True
    for i, size_bytes in enumerate(sizes):
        cells = [format_size(size_bytes)]
        for peer in PEERS:
            theirs, ours = medians[peer][i], medians[PEERS[peer][1]][i]
            target = TARGETS.get((transport, peer), {}).get(size_bytes, 0) if ranks == 2 else 0
            is_met &= theirs / ours >= target
            cells += [f"{time:,.{1 if time < 100 else 0}f}" for time in (theirs, ours)]
            cells.append(f"{theirs / ours:.1f}" + ("" if theirs / ours >= target else f" (target {target})"))
        print(f"| {' | '.join(cells)} |", flush=True)
    return is_met


def main() -> bool:
    crowd = 4 * len(os.sched_getaffinity(0))
    results = [
        table("Two ranks on one host", "shm", 2, SIZES),
        table("Two ranks over TCP on loopback", "tcp", 2, SIZES),
        table(f"{crowd} ranks, four to a core", "shm", crowd, [KIB, MIB, 8 * MIB]),
    ]
    return all(results)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
