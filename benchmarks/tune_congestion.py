"""The figures of docs/tune-congestion.md: the tuner against the defaults and against random search.

python -m benchmarks.tune_congestion [--hosts 64] [--seeds 0 1 2] [--workers 2]
"""

import argparse
import os
import statistics
import tempfile
import time
from typing import Any

import railwright as rw


def search(cluster: Any, hosts: int, sampler: str, seed: int, workers: int) -> dict[str, Any]:
    started_s, cpu_s = time.perf_counter(), sum(os.times()[:4])
    with tempfile.TemporaryDirectory() as folder:
        found = rw.tune_congestion(cluster, folder, hosts=hosts, sampler=sampler, seed=seed, workers=workers)
    wall_s, cpu_s = time.perf_counter() - started_s, sum(os.times()[:4]) - cpu_s
    print(f"seed {seed}, {sampler}: {wall_s:.0f} s, {cpu_s:.0f} s of CPU. {found.answer}")
    for name, after in found.best["patterns"].items():
        before = found.baseline["patterns"][name]
        saved = [1 - a / b for a, b in zip(after["time_us"], before["time_us"], strict=True)]
        pauses = [statistics.median(each["pfc_pauses"]) for each in (before, after)]
        print(
            f"  {name}: {statistics.median(saved):.1%} less time ({min(saved):.1%} to {max(saved):.1%}), "
            f"pauses {pauses[0]:.0f} to {pauses[1]:.0f}",
            flush=True,
        )
    return dict(found.best["patterns"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hosts", type=int, default=64)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--workers", type=int, default=2)
    asked = parser.parse_args()
    # Two leaves on each rail, whatever the number of hosts.
    cluster = rw.load_cluster(
        {"nodes": asked.hosts, "node": "dgx-h100", "fabric": {"switch": {"ports": asked.hosts}}}
    )
    for seed in asked.seeds:
        tuned, drawn = (search(cluster, asked.hosts, name, seed, asked.workers) for name in ("tpe", "random"))
        for name in tuned:
            ratios = [a / b for a, b in zip(tuned[name]["time_us"], drawn[name]["time_us"], strict=True)]
            print(f"  {name}: tpe takes {statistics.median(ratios):.3f} of random's time", flush=True)


if __name__ == "__main__":
    main()
