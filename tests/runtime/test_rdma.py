"""The RDMA path on real Soft-RoCE, and what happens without a device."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import railwright
from tests.runtime.guest import run_in_guest
from tests.runtime.native import ENVIRONMENT, built_driver, write_plans
from tests.runtime.ranks import LOOPBACK, on_processes

SCENARIOS = [
    *("ports", "placement", "cache", "collectives", "threads", "aborts", "revocation", "late_write"),
    *("cut_paths", "garbage", "damaged_frames", "waking", "no_route", "locked_memory"),
]
PYTHON = [sys.executable, "-I", str(Path(__file__).with_name("guest_ranks.py"))]
SCRIPT = f"""
export ASAN_OPTIONS={ENVIRONMENT["ASAN_OPTIONS"]}:detect_leaks=0 OPENBLAS_NUM_THREADS=1
cd /sys/class/infiniband
for scenario in {" ".join(SCENARIOS)}; do
    echo "== $scenario"
    timeout 100 /driver /plans rdma $scenario
    echo packets $(cat */ports/1/hw_counters/sent_pkts)
done
echo == gids
grep :ffff:0a00: */ports/1/gids/*
echo == python
timeout 200 {" ".join(PYTHON)}
"""


def test_on_soft_roce(tmp_path):
    """One test, since each of pytest's workers would boot a guest of its own."""
    listed = subprocess.run([*PYTHON, "files"], capture_output=True, text=True, check=True, timeout=120)
    files = {path: path for path in listed.stdout.splitlines()}
    files["/driver"] = built_driver("address")
    files["/plans"] = write_plans(tmp_path / "plans", [0, 28, 4100, 40_004, 12, 1000, 280_004])
    text = run_in_guest(tmp_path, SCRIPT, files)
    print(text)
    printed = dict(re.findall(r"^== (\w+)\n(.*?)(?=^== |\Z)", text, re.DOTALL | re.MULTILINE))
    assert [name for name in SCENARIOS if f"passed {name}\n" not in printed[name]] == []
    assert printed["python"].count("of 2, over rdma>") == 2

    # The kernel's own count. The scenario sends 2 MiB and more, in packets of 4 KiB, and uses both devices.
    packets = [int(word) for word in re.search(r"packets (\d+) (\d+)", printed["placement"]).groups()]
    assert sum(packets) > 512
    assert min(packets) > 0

    first, second = re.findall(r"gids/(\d+):", printed["gids"])
    assert re.findall("^ports (.*)", printed["ports"], re.MULTILINE) == [
        f"rxe0:1/{first} rxe1:1/{second}",
        "rxe1:1/0",
        "mlx5_0: there is no such port (the devices are rxe0 rxe1)",
        "rxe0:2: there is no such port (the devices are rxe0 rxe1)",
        "rxe0:1: it has no GID at index 200",
    ]
    assert "cannot make an RDMA path on rxe" in printed["no_route"]
    assert "the peer's port does not answer" in printed["no_route"]
    assert "raise `ulimit -l`" in printed["locked_memory"]
    assert [name for name in printed if "cannot make" in printed[name]] == ["no_route", "locked_memory"]


def test_without_a_device_it_warns_and_uses_tcp():
    def body(rank, folder):
        # So that it holds on a host with RDMA too.
        settings = {**LOOPBACK, "transport": "rdma", "devices": "absent_0", "timeout_s": 60}
        with pytest.warns(RuntimeWarning, match="uses TCP and not RDMA: .*(no RDMA device|absent_0|verbs)"):
            comm = railwright.connect(folder, rank, 2, **settings)
        with comm:
            total = comm.all_reduce(np.full(3, rank + 1))
            return total.tolist(), {path.transport for path in comm.paths()}

    assert on_processes(2, body) == [([3, 3, 3], {"tcp"})] * 2
