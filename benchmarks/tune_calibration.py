"""The held-out error of `calibrate` on real logs: python -m benchmarks.tune_calibration"""

import sys
import tempfile
import time
from pathlib import Path

import railwright as rw

SAMPLES = Path(__file__).resolve().parents[2] / "shared" / "samples"
CASES = [
    ("nccl-tests/old-layout-allreduce.log", 1, "dgx-a100"),
    ("nccl-tests/old-layout-allgather.log", 1, "dgx-a100"),
    ("nccl-tests/old-layout-alltoall.log", 1, "dgx-a100"),
    ("nccl-tests/old-layout-*.log", 1, "dgx-a100"),
    ("nccl-tests/new-layout-allreduce-validation-off.log", 2, "dgx-a100"),  # it names no GPU
    ("nccl-tests/new-layout-allgather-gke-roce.log", 2, "dgx-b200"),
    ("perftest/write-bw-all-sizes-server-and-client.log", 2, "dgx-a100"),
]


def main(samples: Path) -> None:
    print("| Logs | Cluster | Sizes left out | Before | After | Fitted | CPU |\n" + "|---" * 7 + "|")
    for pattern, nodes, node in CASES:
        cluster, start_s = rw.load_cluster({"nodes": nodes, "node": node}), time.process_time()
        with tempfile.TemporaryDirectory() as folder:
            found = rw.calibrate(cluster, folder, paths=sorted(samples.glob(pattern)), workers=1)
        held = sum(result["held_out"] for result in found.best["results"])
        errors = " | ".join(f"{side['held_out_error']:.1%}" for side in (found.baseline, found.best))
        keys = ", ".join(f"`{key}` {value}" for key, value in found.best["keys"].items()) or "nothing"
        cpu_s = time.process_time() - start_s
        print(f"| {pattern} | {nodes} `{node}` | {held} | {errors} | {keys} | {cpu_s:.1f} s |")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else SAMPLES)
