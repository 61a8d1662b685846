"""What is slowest, at the largest sizes that it is meant for: python -m benchmarks.largest

These have no budgets. Each runs in a process of its own, and the exit code is 1 if one fails.
"""

import sys
import tempfile
from pathlib import Path

from benchmarks.speed import EXAMPLES, run_python

H100 = EXAMPLES / "h100-1024.yaml"
IMPORTED_NODES = 37_500

_PHYSICAL = """
import sys, railwright as rw
rw.physical_design(rw.build_fabric(rw.load_cluster(sys.argv[1], sys.argv[2:])))
"""
_CONTROLLERS_PLAN = """
import sys, railwright as rw
from railwright.watch.monitor.cables import Plan
Plan(rw.load_cluster(sys.argv[1], sys.argv[2:]))
"""


def cases(folder: Path) -> dict[str, tuple[str | Path, ...]]:
    command, out = ("-m", "railwright"), ("--out", folder / "out")
    varied = "--vary", "fabric.topology=rail-only", "--vary", "fabric.oversubscription=2"
    one_nic = "node={preset: dgx-h100, gpus: 1}"
    export = "export", H100, "--set", f"nodes={IMPORTED_NODES}", "--to", "cables", "--out", folder
    if run_python(*command, *export)[0]:
        sys.exit("The cables to import could not be exported.")
    cables = folder / "cables/compute.csv"
    with cables.open() as lines:
        count = sum(1 for _ in lines) - 1
    return {
        "plan, 131,072 GPUs": (*command, "plan", H100, "--set", "nodes=16384", *out),
        "plan, 1,048,576 GPUs": (*command, "plan", H100, "--set", "nodes=131072", *out),
        "physical_design, the same": ("-c", _PHYSICAL, H100, "nodes=131072"),
        "physical_design, 1,048,576 nodes": ("-c", _PHYSICAL, H100, "nodes=1048576", one_nic),
        "compare, three of 101,376 GPUs": (*command, "compare", EXAMPLES / "gb300-100k.yaml", *varied, *out),
        f"import, {count:,} cables": (*command, "import", cables, "--out", folder / "imported"),
        "A controller's plan, 12,500 hosts": ("-c", _CONTROLLERS_PLAN, H100, "nodes=12500"),
    }


def main() -> int:
    has_failed = False
    with tempfile.TemporaryDirectory() as folder:
        print(f"{'':36}{'wall s':>8}{'peak GB':>9}")
        for name, arguments in cases(Path(folder)).items():
            status, wall_s, peak_gb = run_python(*arguments)
            print(f"{name:36}{wall_s:8.1f}{peak_gb:9.2f}" + "  FAILED" * bool(status), flush=True)
            has_failed |= bool(status)
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
