"""A sweep on two workers beside the same on one, as whole commands. The target is 1.7 times as fast."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

TARGET = 1.7
CLUSTER = Path(__file__).resolve().parents[1] / "examples/h100-1024-tor.yaml"
SWEEP = "--simulate all_to_all --vary fabric.oversubscription=1,2,3,4 --seeds 20"


def wall_s(workers: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "railwright", "sweep", str(CLUSTER), *SWEEP.split()]
        began = time.perf_counter()
        subprocess.run(
            [*command, "--workers", str(workers), "--out", folder], capture_output=True, check=True
        )
        return time.perf_counter() - began


if __name__ == "__main__":
    one_s, two_s = wall_s(1), wall_s(2)
    print(f"one worker {one_s:.1f} s, two {two_s:.1f} s: {one_s / two_s:.2f} times as fast")
    sys.exit(one_s / two_s < TARGET)
