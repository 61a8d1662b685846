"""The doctor on exports, running configurations and cables, against their cluster file."""

import csv
import json
import re
import shutil

import pytest

import railwright as rw

_SMALL = {"switch": {"ports": 16, "speed": "400G"}}
CLUSTERS = {
    "nvidia": {"nodes": 16, "node": "dgx-h100", "fabric": {"transport": "roce", **_SMALL}},
    "ascend": {"nodes": 8, "node": "atlas-800t-a2", "fabric": {"switch": {"ports": 16}}},
    "infiniband": {"nodes": 16, "node": "dgx-h100", "fabric": {"transport": "infiniband", **_SMALL}},
    "planes": {
        "nodes": 4,
        "node": "dgx-h100",
        "fabric": {"transport": "roce", "planes": 2, "switch": "spectrum-4-sn5600"},
        "addresses": {"tenants": {"red": "0-1"}},
        "hosts": {"names": "gpu[01-04]"},
    },
}

# The cluster, a file of its export, a pattern and what replaces its first match, and words of the finding.
MISTAKES = [
    ("nvidia", "frr/leaf1/frr.conf", r"maximum-paths \d+", "maximum-paths 1", "maximum-paths 1"),
    ("nvidia", "frr/leaf2/frr.conf", r"router bgp \d+", "router bgp 65001", "65001"),
    ("nvidia", "frr/spine0/frr.conf", r" neighbor swp3 interface.*\n", "", "swp3"),
    ("nvidia", "frr/leaf0/frr.conf", r" neighbor fabric bfd\n", "", "bfd` is missing"),
    ("nvidia", "frr/leaf0/interfaces.sh", "mtu 9100", "mtu 1500", "mtu 1500"),
    ("nvidia", "sonic/leaf3/config_db.json", '"pfc_enable": "3"', '"pfc_enable": "4"', "pfc_enable: 4"),
    ("nvidia", "sonic/leaf3/config_db.json", r'"xoff": "\d+"', '"xoff": "1024"', "xoff: 1024"),
    ("nvidia", "sonic/spine1/config_db.json", '"26": "3"', '"26": "0"', "26: 0"),
    ("nvidia", "cumulus/leaf0.sh", "trust l3", "trust l2", "trust l2"),
    ("nvidia", "eos/leaf4.cfg", "priority 3 no-drop", "priority 2 no-drop", "priority 2"),
    ("nvidia", "eos/spine2.cfg", r"(interface Ethernet2/1\n)", r"\1   shutdown\n", "shutdown"),
    ("nvidia", "nxos/leaf5.cfg", r"minimum-threshold \d+", "minimum-threshold 99", "threshold 99"),
    ("nvidia", "host/node3/netplan.yaml", "mtu: 4200", "mtu: 1500", "mtu: 1500"),
    ("nvidia", "host/node4/netplan.yaml", r"\[10.1.0.9/31\]", "[10.1.0.7/31]", "10.1.0.7"),
    ("nvidia", "host/node5/netplan.yaml", r" +- \{from: .*\n", "", "is missing"),
    ("nvidia", "host/sysctl.conf", "arp_ignore = 1", "arp_ignore = 0", "arp_ignore = 0"),
    ("nvidia", "host/nics.sh", "--trust dscp", "--trust pcp", "--trust pcp"),
    ("nvidia", "host/limits.conf", "unlimited", "65536", "65536"),
    ("nvidia", "nccl/nccl.conf", "NCCL_IB_TC=106", "NCCL_IB_TC=0", "NCCL_IB_TC=0"),
    ("nvidia", "nccl/nccl.conf", ",mlx5_7", "", "NCCL_IB_HCA"),
    ("nvidia", "nccl/nccl.conf", r"\Z", "NCCL_IB_DISABLE=1\n", "NCCL_IB_DISABLE"),
    ("nvidia", "slurm/tree/topology.conf", r"node\[0-7\]", "node[0-6]", "node[0-6]"),
    ("nvidia", "cables/compute.csv", r"node2,nic1,.*\n", "", "missing"),
    ("nvidia", "cables/compute.csv", r"(node2,nic1,\w+,\w+,)400", r"\g<1>200", "200 Gb/s"),
    ("nvidia", "cables/compute.csv", "node2,nic1,leaf1", "node2,nic1,laef1", "does not have"),
    ("nvidia", "cables/compute.csv", r"\Z", "leaf0,p20,leaf1,p20\n", "no such cable"),
    ("nvidia", "cables/compute.csv", ",blue", ",red", "should be"),
    ("nvidia", "host/nics.sh", "set -eu", "set -eu\nexit", "`exit`"),
    ("nvidia", "nccl/nccl.conf", r"(?s)# Written.*?\n(.*)TC=106", r"\1TC=104", "TC=104"),
    ("nvidia", "slurm/tree/topology.conf", r"(?s)# Written.*?\n(.*?)0-7", r"\g<1>0-6", "node[0-6]"),
    ("nvidia", "bom/bom.csv", r"(?m)^compute,.*\n", "", "is missing"),
    ("ascend", "hccl/hccl.env", "TC=104", "TC=132", "TC=132"),
    ("ascend", "hccl/rank_table.json", '"10.3.0.2"', '"10.2.0.2"', "10.2.0.2"),
    ("ascend", "hccl/rank_table.json", '"rank_id": "9"', '"rank_id": "8"', "rank_id: 8"),
    ("ascend", "hccl/node2/hccn.sh", "bitmap 0,0,0,1,0", "bitmap 0,0,0,0,1", "0,0,0,0,1"),
    ("ascend", "hccl/node6/hccn.sh", r".*-i 5 -gateway.*\n", "", "-i 5 -gateway"),
]


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    done = {}

    def of(name):
        if name not in done:
            done[name] = rw.load_cluster(CLUSTERS[name]), tmp_path_factory.mktemp(name) / "export"
            rw.export(rw.build_fabric(done[name][0]), "all", done[name][1])
        return done[name]

    return of


def found(path, cluster):
    return [f for f in rw.diagnose(path, cluster=cluster).findings if f.rule.startswith("plan.")]


@pytest.mark.parametrize("name", CLUSTERS)
def test_a_whole_export_is_clean(exports, name):
    cluster, folder = exports(name)
    diagnosis = rw.diagnose(folder, cluster=cluster)
    assert diagnosis.findings == ()
    assert (diagnosis.verdict, diagnosis.checks["plan.drift"], diagnosis.checks["plan.cabling"]) == (
        "clean",
        "pass",
        "pass",
    )
    assert rw.diagnose(folder).findings == ()


@pytest.mark.parametrize(("name", "path", "old", "new", "words"), MISTAKES)
def test_a_planted_mistake_is_found(exports, name, path, old, new, words):
    cluster, folder = exports(name)
    original = (folder / path).read_text()
    changed, count = re.subn(old, new, original, count=1)
    assert count == 1
    (folder / path).write_text(changed)
    try:
        (finding,) = found(folder, cluster)
    finally:
        (folder / path).write_text(original)
    assert words in finding.summary
    assert finding.severity in ("error", "warning")
    assert finding.evidence[0].file.endswith(path)


def test_the_quoted_line_is_the_one_that_differs(exports, tmp_path):
    cluster, folder = exports("nvidia")
    for path, old, new in (
        ("eos/leaf0.cfg", "mtu 9100", "mtu 1500"),
        ("sonic/leaf0/config_db.json", '"26": "3"', '"26": "1"'),
    ):
        text = (folder / path).read_text().replace(old, new, 1)
        (tmp_path / "renamed").write_text(text)
        (finding,) = found(tmp_path / "renamed", cluster)
        assert new in text.splitlines()[finding.evidence[0].line - 1]


def test_order_spacing_and_comments_do_not_count(exports, tmp_path):
    cluster, folder = exports("nvidia")
    head, *lines = (folder / "host/sysctl.conf").read_text().splitlines()
    (tmp_path / "90-rails.conf").write_bytes(
        "\r\n".join([head, "# mine", *lines[::-1]]).replace(" = ", "  =  ").encode("utf-16")
    )
    assert rw.diagnose(tmp_path, cluster=cluster).checks["plan.drift"] == "pass"


def test_a_lost_file_and_one_in_the_wrong_folder(exports, tmp_path):
    cluster, folder = exports("nvidia")
    shutil.copytree(folder / "host", tmp_path / "host")
    (tmp_path / "host/node1/netplan.yaml").rename(tmp_path / "host/node2/netplan.yaml")
    assert {f.where for f in found(tmp_path, cluster)} == {"host", "host/node2/netplan.yaml"}


def test_a_running_configuration(exports, tmp_path):
    cluster, folder = exports("nvidia")
    planned = (folder / "eos/leaf1.cfg").read_text().partition("\n")[2]
    running = "leaf1#show running-config\nusername admin secret x\nntp server 192.0.2.1\n" + planned
    (tmp_path / "paste").write_text(running)
    assert rw.diagnose(tmp_path / "paste", cluster=cluster).checks["plan.drift"] == "pass"
    (tmp_path / "paste").write_text(running.replace("mtu 9100", "mtu 1500", 1))
    (finding,) = found(tmp_path / "paste", cluster)
    assert "`mtu 1500` should be `mtu 9100`" in finding.summary
    assert "mtu 1500" in (tmp_path / "paste").read_text().splitlines()[finding.evidence[0].line - 1]
    (tmp_path / "paste").write_text("hostname leaf1\nrouter bgp 1\n neighbor 192.0.2.1 remote-as 2\n")
    assert rw.diagnose(tmp_path / "paste", cluster=cluster).checks["plan.drift"] == "not checked"


@pytest.mark.parametrize(
    ("path", "old", "new", "words"),
    [
        ("cumulus/leaf1.sh", r"\Z", "nv set interface swp1 link state down\n", "state down` is not in"),
        ("cumulus/leaf1.sh", r"\Z", "nv set interface swp60 link state down\n", ""),
        ("cumulus/leaf1.sh", "swp1 description node0", "eth0 ip address dhcp", "node0` is missing"),
        ("eos/leaf1.cfg", "   address-family", "   neighbor fabric shutdown\n   address-family", "shutdown"),
        ("eos/leaf1.cfg", r"\Z", "ip route 10.1.0.0/16 Null0\n", "Null0"),
        ("nxos/leaf1.cfg", "  no shutdown\n", "", "no shutdown` is missing"),
    ],
)
def test_a_running_configuration_that_turns_something_off(exports, tmp_path, path, old, new, words):
    cluster, folder = exports("nvidia")
    running = re.sub(".*Written by.*\n", "", (folder / path).read_text())
    (tmp_path / "paste").write_text(re.sub(old, new, running, count=1))
    assert [words in f.summary for f in found(tmp_path / "paste", cluster)] == ([True] if words else [])


def test_a_running_host(exports, tmp_path):
    cluster, _ = exports("nvidia")

    def host(address, mtu, tc):
        interfaces = [("rdma0", "10.0.0.3", 4200), ("rdma1", address, mtu)]
        listed = [
            {"ifname": name, "mtu": size, "operstate": "UP", "addr_info": [{"local": own, "prefixlen": 31}]}
            for name, own, size in interfaces
        ]
        (tmp_path / "paste").write_text(
            f"root@node1:~# ip -j addr\n{json.dumps(listed)}\nroot@node1:~# env\nNCCL_IB_TC={tc}\n"
        )
        return rw.diagnose(tmp_path / "paste", cluster=cluster)

    assert host("10.1.0.3", 9000, 106).checks["plan.host-drift"] == "pass"
    assert {f.summary for f in host("10.1.0.5", 1500, 0).findings if f.rule == "plan.host-drift"} == {
        "The address is 10.1.0.5, where the plan has 10.1.0.3.",
        "The MTU is 1500, where the plan has 4200.",
        "NCCL_IB_TC is 0, where the plan has 106.",
    }


def as_lldp(folder, tmp_path, port_name, moves=()):
    """What each host's lldpctl prints, with some NICs led to other ports."""
    with (folder / "cables/compute.csv").open() as file:
        far = {(r["a_device"], r["a_port"]): (r["b_device"], r["b_port"]) for r in csv.DictReader(file)}
    seen = far | {own: far.get(other, other) for own, other in moves}
    names = [f"enp{n}s0" for n in (24, 64, 79, 94, 154, 192, 206, 220)]
    for (host, nic), end in seen.items():
        if host.startswith("node") and end:
            (tmp_path / host).mkdir(exist_ok=True)
            own = f"lldp.{names[int(nic[3:])]}"
            with (tmp_path / host / "lldp.txt").open("a") as file:
                file.write(
                    f"{own}.via=LLDP\n{own}.chassis.name={end[0]}.example.com\n{own}.port.ifname={port_name(int(end[1][1:]))}\n"
                )
    return far


@pytest.mark.parametrize(
    "port_name", ["swp{}".format, "Ethernet{}/1".format, "Eth1/{}".format, lambda n: f"Ethernet{8 * n - 8}"]
)
def test_cables_by_lldp_under_any_system_s_names(exports, tmp_path, port_name):
    cluster, folder = exports("nvidia")
    a, b, gone = ("node3", "nic1"), ("node3", "nic2"), ("node9", "nic7")
    far = as_lldp(folder, tmp_path, port_name, [(a, b), (b, a), (gone, None)])
    swap, missing = found(tmp_path, cluster)
    assert swap.fix == "Swap these two cables, at node3:nic1 and node3:nic2."
    assert "wrong rail: 2, not 1" in swap.summary
    assert (missing.where, missing.severity) == (f"{':'.join(far[gone])} ↔ node9:nic7", "warning")


def test_a_cable_in_a_free_port(exports, tmp_path):
    cluster, folder = exports("nvidia")
    far = as_lldp(folder, tmp_path, "swp{}".format, [(("node0", "nic0"), ("leaf0", "p40"))])
    (finding,) = found(tmp_path, cluster)
    assert finding.fix == f"Move the plug from leaf0:swp40 to {':'.join(far['node0', 'nic0'])}."


def test_another_cluster_s_cables_are_not_judged(exports, shared):
    diagnosis = rw.diagnose(
        shared / "samples/ibnetdiscover/40-switch-fabric.txt", cluster=exports("infiniband")[0]
    )
    assert diagnosis.checks["plan.cabling"] == "not checked"
