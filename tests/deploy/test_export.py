"""The files of an export agree with one another."""

import re
from collections import Counter
from ipaddress import IPv4Interface, IPv4Network

from hypothesis import assume, example, given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML

import railwright as rw
from tests.deploy.exports import NETWORKS, SMALL, build, exported, repeated, table


@st.composite
def clusters(draw, transports=("roce", "roce", "infiniband"), most_nodes=24):
    gpus, sites = draw(st.sampled_from([1, 2, 4])), draw(st.sampled_from([1, 1, 1, 1, 2]))
    preset = draw(st.sampled_from(["dgx-h100", "dgx-h100", "atlas-800t-a2"]))
    nodes = sites * draw(st.integers(2, most_nodes // sites))
    cluster = {
        "nodes": nodes,
        "node": {"preset": preset, "gpus": gpus, "nic_speed": draw(st.sampled_from(["200G", "400G"]))},
        "fabric": {
            "transport": draw(st.sampled_from(transports)),
            "topology": draw(st.sampled_from(["rail-optimized", "rail-only", "tor"])),
            "switch": {
                "ports": draw(st.sampled_from([4, 6, 8, 16, 32])),
                "speed": draw(st.sampled_from(["400G", "800G"])),
                "buffer": "8GiB",
            },
            "oversubscription": draw(st.sampled_from([1, 1, 3])),
            "planes": draw(st.sampled_from([1, 1, 2])),
            "dual_tor": draw(st.sampled_from([False, False, True])),
            "sites": {"count": sites, "links": 2},
            "reserve_nodes": draw(st.sampled_from([None, nodes + 1, 2 * nodes])) if sites == 1 else None,
        },
        "storage": {"network": draw(st.sampled_from(["dedicated", "shared"]))},
        # Wide racks make long cables, and so optics.
        "facility": {"rack": {"width": draw(st.sampled_from(["0.6m", "3m", "10m"]))}},
    }
    try:
        build(cluster)
    except rw.InputError:
        assume(False)
    return cluster


@settings(max_examples=60)
@given(clusters())
def test_the_bill_equals_the_cable_lists(cluster):
    files, counted = exported(cluster, "bom,cables"), Counter()
    for network in NETWORKS:
        cables = table(files, f"cables/{network}.csv")
        pieces = {(cable["piece"], cable["item"]) for cable in cables}
        assert repeated(piece for piece, _ in pieces) == []
        counted.update((network, item) for _, item in pieces)
        # The lanes of a broken-out port share its transceiver.
        optics = {
            (c[f"{side}_device"], re.sub(r"(?<=\d)[s/]\d$", "", c[f"{side}_port"]), c[f"{side}_optic"])
            for c in cables
            for side in "ab"
            if c[f"{side}_optic"]
        }
        assert repeated(optic[:2] for optic in optics) == []
        counted.update((network, item) for *_, item in optics)
    boxes = [row for row in table(files, "bom/racks.csv") if row["device"] != "(reserved)"]
    ordered = Counter(box["item"] for box in boxes) + Counter(rack=len({box["rack"] for box in boxes}))
    bill = [row for row in table(files, "bom/bom.csv") if row["item"] != "amplifier"]
    assert repeated((row["network"], row["item"]) for row in bill) == []
    assert {row["item"]: int(row["quantity"]) for row in bill if row["item"] in ordered} == ordered
    assert {
        (n["network"], n["item"]): int(n["quantity"]) for n in bill if n["item"] not in ordered
    } == counted


@settings(max_examples=30)
@given(clusters(most_nodes=12))
def test_no_port_address_or_label_is_used_twice(cluster):
    files = exported(cluster)
    cables = [cable for network in NETWORKS for cable in table(files, f"cables/{network}.csv")]
    assert repeated((c[f"{side}_device"], c[f"{side}_port"]) for c in cables for side in "ab") == []
    assert repeated(end for cable in cables for end in cable["label"].split()) == []
    boxes = table(files, "bom/racks.csv")
    assert repeated(box["device"] for box in boxes if box["device"] != "(reserved)") == []
    units = [(box["rack"], int(box["unit"]) + i) for box in boxes for i in range(int(box["height_units"]))]
    assert repeated(units) == []

    # NetBox refuses a row that repeats a name, or names what no earlier file has.
    interfaces = [(row["device"], row["name"]) for row in table(files, "netbox/7-interfaces.csv")]
    ends = [
        (n[f"side_{s}_device"], n[f"side_{s}_name"])
        for n in table(files, "netbox/8-cables.csv")
        for s in "ab"
    ]
    assert sorted(ends) == sorted(set(interfaces)) == sorted(interfaces)
    assert {device for device, _ in ends} == {row["name"] for row in table(files, "netbox/6-devices.csv")}
    assert {(n["device"], n["interface"]) for n in table(files, "netbox/9-ip-addresses.csv")} <= set(ends)
    if cluster["fabric"]["transport"] != "roce":
        return

    addresses = table(files, "cables/addresses.csv")
    assert (
        repeated(IPv4Interface(n[key]).ip for n in addresses for key in ("address", "gateway") if n[key])
        == []
    )
    ports = Counter(c[f"{side}_device"] for c in table(files, "cables/compute.csv") for side in "ab")
    for switch in (row["device"] for row in addresses if row["asn"]):
        patterns = {
            f"frr/{switch}/frr.conf": r"^interface (?!lo$)(\S+)",
            f"cumulus/{switch}.sh": r"interface (\S+) description",
            f"eos/{switch}.cfg": r"^interface (Ethernet\S+)",
            f"nxos/{switch}.cfg": r"^interface (Ethernet\S+)",
            f"sonic/{switch}/config_db.json": r'"(Ethernet\d+)": {"lanes"',
        }
        for path in patterns if "border" not in switch else list(patterns)[:1]:
            names = re.findall(patterns[path], files[path], re.MULTILINE)
            assert len(names) == len(set(names)) == ports[switch], path
        lanes = re.findall(r'"lanes": "(.+?)"', files.get(f"sonic/{switch}/config_db.json", ""))
        assert repeated(lane for each in lanes for lane in each.split(",")) == []


@settings(max_examples=30)
@given(clusters(["roce"]))
def test_each_gateway_is_at_the_other_end_of_its_cable(cluster):
    files, announced = exported(cluster, "cables,frr"), []
    nics = [row for row in table(files, "cables/addresses.csv") if row["gateway"]]
    cables = [cable for cable in table(files, "cables/compute.csv") if cable["a_port"].startswith("nic")]
    cables.sort(key=lambda cable: (int(cable["a_device"].removeprefix("node")), cable["a_port"]))
    for nic, cable in zip(nics, cables, strict=True):
        link, config = IPv4Interface(nic["address"]).network, files[f"frr/{cable['b_device']}/frr.conf"]
        port = f"interface sw{cable['b_port']}\n description {nic['device']}\n"
        assert f"{port} ip address {nic['gateway']}/{link.prefixlen}\n" in config
        assert f"network {link}\n" in config
        announced.append((cable["b_device"], link))
    # An aggregate that reached further would swallow the traffic of another leaf's host.
    for leaf in dict(announced):
        for prefix in re.findall(r"aggregate-address (\S+)", files[f"frr/{leaf}/frr.conf"]):
            assert {owner for owner, link in announced if link.overlaps(IPv4Network(prefix))} == {leaf}


@settings(max_examples=25)
@given(clusters(["roce"], most_nodes=10), st.integers(1, 14), st.integers(0, 8))
@example(SMALL | {"nodes": 2}, 2, 0)
def test_growth_within_the_reserve_renumbers_nothing(cluster, added, left):
    fabric = cluster["fabric"] | {"reserve_nodes": cluster["nodes"] + added + left, "sites": None}
    try:
        before = exported(cluster | {"fabric": fabric}, "bom,cables,frr,host")
    except rw.InputError:
        assume(False)
    after = exported(cluster | {"fabric": fabric, "nodes": cluster["nodes"] + added}, "bom,cables,frr,host")
    assert len(after["cables/compute.csv"]) > len(before["cables/compute.csv"])
    for path in before.keys() - {"bom/bom.csv"}:
        # A leaf's aggregates grow with its hosts, and a NIC allows for the longest cable.
        lines = {
            line for line in before[path].splitlines() if not re.search("reserved|aggregate|cable_len", line)
        }
        assert path.endswith("MANIFEST.txt") or lines - set(after[path].splitlines()) == set(), path


def test_the_lab_has_the_cables_of_the_list():
    files = exported(SMALL, "cables,containerlab")
    lab = YAML(typ="safe").load(files["containerlab/lab.clab.yml"])["topology"]
    cables = [
        {
            f"{c[f'{side}_device']}:{c[f'{side}_port'].replace('nic', 'rdma').replace('p', 'swp')}"
            for side in "ab"
        }
        for c in table(files, "cables/compute.csv")
    ]
    assert sorted(sorted(link["endpoints"]) for link in lab["links"]) == sorted(map(sorted, cables))
    binds = [bind.partition(":")[0] for node in lab["nodes"].values() for bind in node.get("binds", [])]
    assert {f"containerlab/{path}" for path in binds} == {
        path for path in files if path.startswith("containerlab/frr/")
    }
