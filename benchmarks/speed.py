"""The flow engine beside SimGrid, and whole commands against their budgets: python -m benchmarks.speed

The peer needs a C++ compiler and SimGrid's headers (Debian: libsimgrid-dev), and takes a few minutes. Exits
with 1 if a target is missed.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import railwright as rw
from benchmarks import scenarios
from railwright.engines.schedules import exact_time_s
from railwright.engines.wire import payload_efficiency

HERE = Path(__file__).parent
EXAMPLES = HERE.parent / "examples"
TARGET_RATIO = 100
RING_RANKS, RING_STEPS = 1024, 2046

# Arguments, and the budgets in seconds and in GB.
COMMANDS = {
    "--help": ("--help", 0.3, None),
    "plan, 1,024 GPUs": ("plan {file} --out {folder}", 3, None),
    "plan, with a job": ("plan {examples}/llama3-70b.yaml --out {folder}", 3, None),
    "export all, 16,384 GPUs": (
        "export {file} --to all --out {folder}/export --set nodes=2048",
        30,
        2,
    ),
    "training, 16,384 GPUs": ("simulate training {examples}/training/llama3-405b.yaml", 5, None),
    "MoE, 131,072 GPUs": ("simulate training {examples}/training/deepseek-131k.yaml", 30, 4),
    "1,048,576 GPUs, 4 sites": ("simulate training {examples}/training/million.yaml", 120, 12),
    "31 sizes, 131,072 GPUs": ("simulate collective {file} all_reduce --set nodes=16384", 10, 2),
    "8 GiB, 1,048,576 GPUs": ("simulate collective {file} all_reduce -b 8G -e 8G --set nodes=131072", 60, 8),
    "the same by ring": (
        "simulate collective {file} all_reduce -b 8G -e 8G --set nodes=131072 --algorithm ring",
        60,
        8,
    ),
    "the same, all_to_all": ("simulate collective {file} all_to_all -b 8G -e 8G --set nodes=131072", 60, 8),
}


def run_peer(program: Path, hosts: int, per_leaf: int, flows: list[scenarios.Flow], steps: int = 0):
    """SimGrid's CPU seconds, without its set-up, and its finish times in microseconds."""
    lines = [f"{hosts} {4 * hosts} {scenarios.SPEED_BYTES_PER_S} {1e-6 if steps else 0} {steps} {len(flows)}"]
    for src, dst, size in flows:
        path = scenarios.peer_path(hosts, per_leaf, src, dst)
        lines.append(" ".join(map(str, [src, dst, size, len(path), *path])))
    done = subprocess.run(
        [program, *scenarios.PURE_MAX_MIN], input="\n".join(lines), text=True, capture_output=True, check=True
    )
    cpu_s, *finish_s = map(float, done.stdout.split())
    return cpu_s, np.array(finish_s) * 1e6


def timed(work: Callable[[], object]):
    """The median CPU seconds of three runs, and the result."""
    times = []
    for _ in range(3):
        began = time.process_time()
        result = work()
        times.append(time.process_time() - began)
    return float(np.median(times)), result


def beside_simgrid(folder: Path) -> bool:
    program = folder / "peer"
    subprocess.run(
        ["c++", "-O2", "-std=c++17", HERE / "simgrid_peer.cpp", "-o", program, "-lsimgrid"], check=True
    )

    def fabric(hosts: int, per_leaf: int):
        return rw.build_fabric(rw.load_cluster(scenarios.cluster(hosts, per_leaf)))

    def flows_case(hosts: int, per_leaf: int, flows: list[scenarios.Flow]):
        columns = np.array(flows).T
        ours = timed(
            lambda: rw.simulate_flows(fabric(hosts, per_leaf), rw.make_flows(*columns), ideal=True).finish_us
        )
        return ours, run_peer(program, hosts, per_leaf, flows)

    def ring_in_stages() -> float:
        options = {"algorithm": "ring", "ideal": True, "keep_latency": True}
        return (
            rw.simulate_collective(fabric(RING_RANKS, 32), "all_reduce", "1G", **options).results[0].time_us
        )

    def ring_flow_by_flow() -> float:
        built = fabric(RING_RANKS, 32)
        schedule = rw.build_schedule("all_reduce", "ring", rw.layout_of(built))
        return 1e6 * exact_time_s(
            built, schedule, 2**30, payload_efficiency(built.cluster, ideal=True), with_latency=True
        )

    ring = [(rank, (rank + 1) % RING_RANKS, 1 << 20) for rank in range(RING_RANKS)]
    ring_cpu_s, ring_finish_us = run_peer(program, RING_RANKS, 32, ring, RING_STEPS)
    ring_peer = ring_cpu_s, ring_finish_us.max()
    cases = [
        ("all-to-all, 128 hosts", True, *flows_case(128, 8, scenarios.all_to_all(128))),
        ("ring, 1,024 ranks", True, timed(ring_in_stages), ring_peer),
        ("the ring, flow by flow", False, timed(ring_flow_by_flow), ring_peer),
        ("permutation, 8,192 hosts", False, *flows_case(8192, 64, scenarios.permutation(8192))),
    ]
    print(
        "CPU seconds. railwright's include building the fabric and routing; SimGrid's leave out its set-up."
    )
    print(f"{'':26}{'railwright':>11}{'SimGrid':>9}{'ratio':>9}{'difference':>12}")
    met = True
    for name, has_target, (ours_s, ours_us), (peer_s, peer_us) in cases:
        difference = np.max(np.abs(ours_us / peer_us - 1))
        passed = difference <= 1e-6 and (not has_target or peer_s / ours_s >= TARGET_RATIO)
        met &= passed
        row = f"{name:26}{ours_s:11.4f}{peer_s:9.2f}{peer_s / ours_s:8,.0f}x{difference:12.0e}"
        print(row + "  MISSED" * (not passed))
    return met


def run_python(*arguments: str | Path) -> tuple[int, float, float]:
    """Its exit status, wall seconds and peak GB."""
    began = time.perf_counter()
    child = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return status, time.perf_counter() - began, peak_bytes / 1e9


def whole_commands(folder: Path) -> bool:
    print(f"{'':26}{'wall s':>11}{'budget':>9}{'peak GB':>9}{'budget':>12}")
    met = True
    for name, (template, budget_s, budget_gb) in COMMANDS.items():
        places = {"examples": EXAMPLES, "file": EXAMPLES / "h100-1024.yaml", "folder": folder}
        arguments = [word.format(**places) for word in template.split()]
        status, wall_s, peak_gb = run_python("-m", "railwright", *arguments)
        passed = status == 0 and wall_s < budget_s and (budget_gb is None or peak_gb < budget_gb)
        met &= passed
        row = f"{name:26}{wall_s:11.2f}{budget_s:9}{peak_gb:9.2f}{budget_gb or '':12}"
        print(row + "  MISSED" * (not passed))
    return met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-peer", action="store_true", help="time only the whole commands")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        met = whole_commands(Path(folder))
        if not arguments.no_peer:
            print()
            met &= beside_simgrid(Path(folder))
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
