"""The export under real ibsim and opensm, and what their tools print on its way back."""

import csv
import os
import re
import shutil
import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

import railwright as rw
from tests.helpers import fabric_of, predict

_SHIM = [*Path("/usr/lib").glob("*/umad2sim/libumad2sim.so"), *Path("/usr/lib").glob("umad2sim/*.so")]
_PROGRAMS = ("ibsim", "opensm", "ibnetdiscover", "iblinkinfo", "unshare", "nsenter")
pytestmark = pytest.mark.skipif(
    os.geteuid() != 0 or not _SHIM or not all(map(shutil.which, _PROGRAMS)),
    reason="needs root, ibsim, opensm and infiniband-diags",
)


class Simulator:
    """ibsim's sockets have fixed names, so each runs in a network namespace of its own."""

    def __init__(self, process, folder):
        self.process, self.folder, self.prompts = process, folder, 1

    def run(self, *command):
        folders = {"OSM_TMP_DIR": str(self.folder), "OSM_CACHE_DIR": str(self.folder)}
        inside = ["nsenter", "-n", "-t", str(self.process.pid), "env", f"LD_PRELOAD={_SHIM[0]}", *command]
        return subprocess.run(
            inside,
            capture_output=True,
            text=True,
            timeout=120,
            cwd=self.folder,
            env=os.environ | folders,
            check=True,
        ).stdout

    def tell(self, *lines):
        """Type at its console, and wait for a prompt after each line."""
        self.prompts += len(lines)
        self.process.stdin.write("".join(f"{line}\n" for line in lines))
        self.process.stdin.flush()
        deadline = time.monotonic() + 60
        while (log := (self.folder / "ibsim.log").read_text()).count("sim> ") < self.prompts:
            assert self.process.poll() is None, log
            assert time.monotonic() < deadline, log
            time.sleep(0.05)

    def survey(self, tool="ibnetdiscover"):
        self.run("opensm", "--once", "-f", str(self.folder / "opensm.log"))
        (self.folder / "seen.txt").write_text(self.run(tool))
        return self.folder / "seen.txt"


@contextmanager
def simulated(net):
    with ExitStack() as stack:
        log = stack.enter_context((net.parent / "ibsim.log").open("w"))
        command = ["unshare", "-n", "ibsim", "-s", net]
        process = stack.enter_context(
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=log, stderr=log, text=True)
        )
        stack.callback(process.kill)
        simulator = Simulator(process, net.parent)
        simulator.tell()
        yield simulator


def exported(folder, nodes=8, **fabric):
    spec = {"transport": "infiniband", "switch": {"ports": 8, "speed": "200G"}} | fabric
    built = fabric_of(nodes, {"preset": "dgx-a100", "gpus": 2, "nics": 2}, **spec)
    rw.export(built, "ibsim,cables", folder)
    return built, folder / "ibsim/fabric.net"


def cables_in(path):
    with path.open() as file:
        return {
            (frozenset(f"{row[f'{side}_device']}:{row[f'{side}_port']}" for side in "ab"), row["speed"])
            for row in csv.DictReader(file)
        }


def guid(net, description):
    return re.search(rf'^(?:Switch|Ca)\t\d+ (\S+)\t+# "{description}"', net.read_text(), re.MULTILINE)[1]


def miswired(path, fabric):
    return [f for f in rw.diagnose(path, cluster=fabric.cluster).findings if f.rule == "plan.cabling"]


@pytest.mark.parametrize("tool", ["ibnetdiscover", "iblinkinfo"])
@pytest.mark.parametrize(("nodes", "tiers"), [(8, 2), (32, 3)])
def test_what_is_discovered_is_what_was_planned(tmp_path, nodes, tiers, tool):
    fabric, net = exported(tmp_path, nodes)
    assert rw.design(fabric).tiers == tiers
    with simulated(net) as simulator:
        seen = simulator.survey(tool)
        assert "SUBNET UP" in (net.parent / "opensm.log").read_text()
    cluster, cables = rw.import_fabric(seen, tmp_path / "back", node="dgx-a100").files
    assert cables_in(cables) == cables_in(tmp_path / "cables/compute.csv")
    back = rw.build_fabric(rw.load_cluster(cluster, ["node.gpus=2"]))
    assert rw.design(back).links == rw.design(fabric).links
    assert predict(back).busbw_gbs == pytest.approx(predict(fabric).busbw_gbs, rel=0.02)
    assert rw.diagnose(seen, cluster=fabric.cluster).checks["plan.cabling"] == "pass"


def test_swapped_and_cut_cables_are_named_exactly(tmp_path):
    fabric, net = exported(tmp_path)
    planned = {
        a: b for ends, _ in cables_in(tmp_path / "cables/compute.csv") for a, b in (ends, [*ends][::-1])
    }

    def console(end):
        device, _, port = end.partition(":")
        if port.startswith("nic"):
            return guid(net, f"{device} mlx5_{port[3:]}") + "[1]"
        return f"{guid(net, device)}[{port[1:]}]"

    swaps, cut = [("leaf0:p1", "leaf1:p2"), ("leaf0:p5", "leaf0:p8")], "leaf2:p6"
    with simulated(net) as simulator:
        simulator.tell(*(f"Unlink {console(end)}" for end in (*swaps[0], *swaps[1], cut)))
        for first, second in swaps:
            simulator.tell(f"Link {console(first)} {console(planned[second])}")
            simulator.tell(f"Link {console(second)} {console(planned[first])}")
        across_rails, missing, uplinks = miswired(simulator.survey(), fabric)
    for finding, (first, second) in zip((across_rails, uplinks), swaps, strict=True):
        assert finding.fix == f"Swap these two cables, at {first} and {second}."
    assert "wrong rail" in across_rails.summary
    assert missing.where == f"{cut} ↔ {planned[cut]}"
    assert [each.severity for each in (across_rails, missing, uplinks)] == ["error", "error", "warning"]
