"""Other programs read the exports: Slurm, netplan, the shell and shellcheck."""

import getpass
import re
import subprocess
from shlex import quote

import pytest

import railwright as rw
from tests.deploy.machines import Machine, eventually, require
from tests.helpers import needs

SLURM_CONF = """
ClusterName=test
SlurmctldHost=head(192.0.2.1)
SlurmUser={user}
AuthType=auth/none
CredType=cred/none
MpiDefault=none
MailProg=/bin/true
StateSaveLocation={folder}/state
SlurmctldPidFile={folder}/pid
SlurmctldLogFile={folder}/log
TopologyPlugin=topology/tree
{nodes}
PartitionName=all Nodes=ALL
"""


def exported(folder, to, **cluster):
    usual = {"nodes": 4, "node": "dgx-h100", "fabric": {"transport": "roce"}}
    return rw.export(rw.build_fabric(rw.load_cluster(usual | cluster)), to, folder).files


def tree_in_slurm(folder, hosts):
    """The level and the nodes of each switch, as slurmctld has them."""
    nodes = "\n".join(f"NodeName={name} NodeAddr=192.0.2.1 Port={7000 + i}" for i, name in enumerate(hosts))
    (folder / "slurm.conf").write_text(SLURM_CONF.format(user=getpass.getuser(), folder=folder, nodes=nodes))
    start = f"export SLURM_CONF={quote(str(folder))}/slurm.conf;"
    with Machine() as machine:
        # Slurm cannot look up any address on a machine that has only a loopback.
        machine.plug("eth0", machine, "eth1")
        machine.run("ip address add 192.0.2.1/24 dev eth0; ip link set eth0 up; ip link set eth1 up")
        machine.run(f"hostname head; {start} slurmctld -D -c -i >/dev/null 2>&1 &")
        eventually(lambda: "is UP" in machine.run(f"{start} scontrol ping", check=False), True)
        lines = machine.run(f"{start} scontrol show topology").splitlines()
        switches = [dict(word.split("=") for word in line.split()) for line in lines]
        found = [
            (int(each["Level"]), machine.run(f"{start} scontrol show hostnames '{each['Nodes']}'").split())
            for each in switches
        ]
    # Nodes that are unknown, left out or out of one another's reach earn only a line in the log.
    log = (folder / "log").read_text().lower().splitlines()
    assert [line for line in log if "switch" in line or ("topology" in line and "warning" in line)] == []
    return sorted((level, sorted(names)) for level, names in found)


@pytest.mark.parametrize(
    ("gpus", "fabric", "hosts", "sizes"),
    [
        # Half of a switch's ports go down, so a leaf has 4 nodes and a pod 16. Rails make no difference.
        (2, {}, [f"node{i}" for i in range(14)], [4, 14]),
        (1, {"topology": "tor"}, [f"gpu-{i:03}" for i in range(90, 130)], [4, 16, 40]),
        (2, {"topology": "rail-only"}, ["a", "b9", "b10", "b011", "7", "c.d"], [6]),
    ],
)
def test_slurm_reads_the_tree_back(tmp_path, gpus, fabric, hosts, sizes):
    require("slurmctld", "scontrol", "hostname")
    node, fabric = {"preset": "dgx-h100", "gpus": gpus}, {"switch": {"ports": 8}} | fabric
    exported(tmp_path, "slurm", nodes=len(hosts), node=node, fabric=fabric, hosts={"names": hosts})
    assert tree_in_slurm(tmp_path / "slurm/tree", hosts) == sorted(
        (level, sorted(hosts[first : first + size]))
        for level, size in enumerate(sizes)
        for first in range(0, len(hosts), size)
    )


@needs("netplan")
@pytest.mark.parametrize("fabric", [{}, {"topology": "rail-only"}, {"planes": 2, "dual_tor": True}])
def test_netplan_accepts_a_host(tmp_path, fabric):
    exported(tmp_path, "host", fabric={"transport": "roce"} | fabric)
    plan = tmp_path / "root/etc/netplan/60-rails.yaml"
    plan.parent.mkdir(parents=True)
    plan.write_text(text := (tmp_path / "host/node3/netplan.yaml").read_text())
    plan.chmod(0o600)
    require()  # it also tells udev to reload, so it runs where there is none
    with Machine() as machine:
        command = f"netplan generate --root-dir {quote(str(tmp_path))}/root 2>&1"
        assert machine.run(f"mount -t tmpfs tmpfs /run; {command}") == ""
    units = {
        file.name: file.read_text() for file in (tmp_path / "root/run/systemd/network").glob("*.network")
    }
    assert len(units) == text.count("mtu:") >= 8
    for line in ("MTUBytes=4200", "Address=10.0.0.7/31", "Gateway=10.0.0.6", "From=10.0.0.7/32", "Table=100"):
        assert line in units["10-netplan-rdma0.network"].splitlines()


@needs("shellcheck")
def test_shells_accept_every_script(tmp_path):
    tuned = {
        "transport": "roce",
        "switch": {"speed": "800G", "ports": 8},
        "dcqcn": {"rp_time_reset": 100},
        "qos": {"ecn_speed": "100G", "classes": {"gold": {"priority": 5, "dscp": 10}}},
    }
    one = {"preset": "dgx-h100", "gpus": 1}
    files = [
        *exported(tmp_path / "tuned", "all", nodes=2, fabric=tuned, addresses={"tenants": {"red": 0}}),
        *exported(tmp_path / "ascend", "all", nodes=2, node="atlas-800t-a2"),
        *exported(tmp_path / "one NIC", "all", nodes=2, node=one),
    ]
    scripts = [file for file in files if file.suffix == ".sh"]
    scripts = [file for file in scripts if not re.search(r"(leaf|spine|core|node)[1-9]", str(file))]
    assert {"bind.sh", "hccn.sh", "interfaces.sh", "labels.sh", "nics.sh"} < {file.name for file in scripts}
    for script in scripts:
        assert script.stat().st_mode & 0o100
        for shell in ("sh", "bash"):
            subprocess.run([shell, "-n", script], check=True)
    done = subprocess.run(["shellcheck", "--format=gcc", *scripts], capture_output=True, text=True)
    assert (done.stdout, done.returncode) == ("", 0)
