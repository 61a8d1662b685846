"""What holds for every export. The files are read back as text, as the programs that they are for would."""

import csv
import json
import os
import re
import resource
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from hashlib import sha256
from ipaddress import IPv4Interface, IPv4Network
from pathlib import Path

import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML

import railwright as rw
from railwright.deploy.targets import TARGETS
from tests.helpers import run, run_json, send

SMALL = {
    "nodes": 4,
    "node": {"preset": "dgx-h100", "gpus": 2},
    "fabric": {"transport": "roce", "switch": {"ports": 4}},
}
NETWORKS = ("compute", "storage", "management")


def build(cluster):
    return rw.build_fabric(rw.load_cluster(cluster))


def texts_in(folder):
    files = sorted(file for file in folder.rglob("*") if file.is_file())
    return {file.relative_to(folder).as_posix(): file.read_text("utf-8") for file in files}


def exported(cluster, to="all"):
    with tempfile.TemporaryDirectory() as folder:
        rw.export(build(cluster), to, folder)
        return texts_in(Path(folder))


def table(files, path):
    return list(csv.DictReader(files.get(path, "").splitlines()))


def repeated(values):
    return [value for value, count in Counter(values).items() if count > 1]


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


def test_output_is_the_same_in_every_process(tmp_path):
    fabric = {"transport": "roce", "planes": 2, "switch": {"ports": 8, "speed": "800G"}}
    cluster = SMALL | {"nodes": 12, "fabric": fabric, "addresses": {"tenants": {"red": "0-2", "blue": "5-8"}}}
    (tmp_path / "cluster.json").write_text(json.dumps(cluster))
    for seed in "12":
        command = [sys.executable, "-m", "railwright", "export", "cluster.json", "--to", "all", "--out", seed]
        subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONHASHSEED": seed}, check=True)
    assert texts_in(tmp_path / "1") == texts_in(tmp_path / "2") != {}


# Each has the word EVIL next to what would make it a command, a formula, a tag or a path.
HOSTILE = [
    "x\nEVIL",
    "x\rEVIL",
    "x\u2028EVIL",
    "EVIL\n",
    'x"EVIL',
    "x'EVIL",
    "$(EVIL)",
    "`EVIL`",
    "x;EVIL",
    "x EVIL",
    "=EVIL(1)",
    "+EVIL",
    "-EVIL",
    "@EVIL",
    "../EVIL",
    "--><EVIL>",
    "{{EVIL}}",
]


def expect_only_text(files):
    """The word is only ever in a plain name, and no cell is a formula."""
    for path, text in files.items():
        assert re.fullmatch(r"\w+(/\w[\w.-]*)+", path, re.ASCII)
        assert not re.search(
            r"""x[\s"';]EVIL|[`{<@+]EVIL|\$\(EVIL|=EVIL\(|\./EVIL|(?<![\w-])-EVIL""", text
        ), path
        if path.endswith(".csv"):
            rows = list(csv.reader(text.split("\n")[:-1]))
            assert {len(row) for row in rows} == {len(rows[0])}
            assert not [cell for row in rows for cell in row if cell.startswith(("=", "+", "-", "@"))], path
        elif path.endswith(".json"):
            json.loads(text)


@pytest.mark.parametrize("text", HOSTILE)
def test_names_that_are_used_as_they_are_must_be_plain(text):
    for key, value in [
        ("hosts", {"names": [text, "b", "c", "d"]}),
        ("hosts", {"interfaces": [text, "b"]}),
        ("hosts", {"rdma_devices": [text, "b"]}),
        ("hosts", {"management_interface": text}),
        ("hosts", {"gpu_addresses": [text, "0001:00:00.0"]}),
        ("addresses", {"tenants": {text: 0}}),
        ("addresses", {"nics": text}),
        ("prices", {"currency": text}),
        ("library", {"version": text}),
    ]:
        try:
            files = exported(SMALL | {key: value})
        except rw.InputError:
            continue
        assert text.strip() == "EVIL", (key, value)  # space around a name is dropped
        assert not any("EVIL\n" in each for path, each in files.items() if path.endswith(".csv"))


@pytest.mark.parametrize("text", HOSTILE)
def test_free_text_stays_text(text):
    cluster = SMALL | {
        "name": text,
        "prices": {"items": {text: 1}},
        "fabric": SMALL["fabric"] | {"qos": {"classes": {text: {"priority": 5}}}},
    }
    try:
        files = exported(cluster)
    except rw.InputError:
        assert not text.isprintable()
        return
    assert "evil" in files["netbox/1-sites.csv"]
    # Notes may quote the user, within a comment.
    for path in [path for path in files if path.endswith("MANIFEST.txt")]:
        assert all(re.fullmatch(r"# .*|\w{64}  \S+", line) for line in files.pop(path).splitlines())
    expect_only_text(files)


def listed(tmp_path, rows, **fabric):
    with (tmp_path / "cables.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([["a_device", "a_port", "b_device", "b_port"], *rows])
    return {
        "nodes": len({row[0] for row in rows if row[1] == "nic0"}),
        "node": {"preset": "dgx-h100", "gpus": 1},
        "fabric": {"transport": "roce", "cables": str(tmp_path / "cables.csv")} | fabric,
    }


@pytest.mark.parametrize("transport", ["roce", "infiniband"])
def test_the_names_of_a_cable_list_stay_text(tmp_path, transport):
    texts = list({" ".join(text.split()): text for text in HOSTILE}.values())
    rows = [[text, "nic0", f"{text}.", text] for text in texts]
    rows += [[f"{text}.", "up", "top", text] for text in texts]
    files = exported(listed(tmp_path, rows, transport=transport))
    expect_only_text(files)
    ends = [
        (c[f"{side}_device"], c[f"{side}_port"]) for c in table(files, "cables/compute.csv") for side in "ab"
    ]
    assert len(set(ends)) == len(ends) == 4 * len(texts)
    assert len({device.lower() for device, _ in ends}) == 2 * len(texts) + 1


def test_a_title_from_a_catalogue_is_no_formula():
    node = {"preset": "dgx-h100", "gpus": 2, "accelerator": {"preset": "h100", "title": '",=EVIL(1)'}}
    bill = table(exported(SMALL | {"node": node}, "bom"), "bom/bom.csv")
    assert bill[0]["description"] == 'Node of 2 ",=EVIL(1)'


@pytest.mark.parametrize(
    "ports", [["FourHundredGigE0/0/1", "FourHundredGigE0/0/2"], ["Ethernet1/1", "Ethernet1:1"], ["lo", "hi"]]
)
def test_ports_stay_apart_on_linux(tmp_path, ports):
    files = exported(
        listed(tmp_path, [[f"h{i}", "nic0", "top", port] for i, port in enumerate(ports)]), "frr"
    )
    names = re.findall(r"^interface (\S+)", files["frr/top/frr.conf"], re.MULTILINE)
    assert len(set(names)) == 1 + len(ports)
    assert max(map(len, names)) <= 15


@pytest.mark.parametrize("preset", ["dgx-h100", "atlas-800t-a2"])
def test_a_device_may_have_the_name_of_a_file_or_of_another_network(tmp_path, preset):
    node = {"node": {"preset": preset, "gpus": 1}}
    names = sorted({path.split("/")[1] for path in exported(SMALL | node)} | {"mgmt-leaf0"})
    as_hosts = [[name, "nic0", "top", str(i + 1)] for i, name in enumerate(names)]
    as_switches = [[f"h{i}", "nic0", name, "1"] for i, name in enumerate(names)]
    as_switches += [[name, "2", "top", str(i + 1)] for i, name in enumerate(names)]
    for rows in (as_hosts, as_switches):
        files = exported(listed(tmp_path, rows) | node)
        assert repeated(box["device"] for box in table(files, "bom/racks.csv")) == []
        assert sum(path.endswith(("netplan.yaml", "hccn.sh")) for path in files) == len(names)


def test_the_subinterfaces_of_a_large_sonic_switch_have_short_names():
    cluster = {"nodes": 130, "node": {"preset": "dgx-h100", "gpus": 1}, "addresses": {"tenants": {"red": 0}}}
    files = exported(cluster | {"fabric": {"switch": {"ports": 128}}}, "sonic")
    entries = json.loads(files["sonic/leaf0/config_db.json"])["VLAN_SUB_INTERFACE"]
    assert list(entries) == re.findall(r"neighbor (\S+\.101) ", files["sonic/leaf0/frr.conf"])
    assert (entries["Eth1016.101"]["vlan"], max(map(len, entries))) == ("101", 15)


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


def test_a_failed_export_leaves_the_previous_one_whole(tmp_path):
    rw.export(build(SMALL), "all", tmp_path / "out")
    before = texts_in(tmp_path / "out")
    # This mistake shows only when several targets have been written.
    with pytest.raises(rw.InputError, match=r"hosts\.gpu_addresses"):
        rw.export(
            build(SMALL | {"nodes": 3, "hosts": {"gpu_addresses": "0001:00:00.0"}}), "all", tmp_path / "out"
        )
    assert texts_in(tmp_path / "out") == before

    def fill_the_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))

    (tmp_path / "cluster.json").write_text(json.dumps(SMALL | {"nodes": 3}))
    command = [
        sys.executable,
        "-B",
        "-m",
        "railwright",
        "export",
        "cluster.json",
        "--to",
        "all",
        "--out",
        "out",
    ]
    done = subprocess.run(command, cwd=tmp_path, preexec_fn=fill_the_disk, capture_output=True, text=True)
    assert (done.returncode, "cannot be written" in done.stderr) == (2, True)
    assert texts_in(tmp_path / "out") == before
    assert not list((tmp_path / "out").glob(".*"))


def test_the_users_files_are_kept_and_stale_ones_go(tmp_path):
    rw.export(build(SMALL), "host", tmp_path)
    own = {"host/notes.txt": "a", "host/node0/more/mine.yaml": "b", "README": "c"}
    for path, text in own.items():
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_text(text)
    (tmp_path / "host/node2/netplan.yaml").write_text("edited")
    (tmp_path / "host/link").symlink_to("nowhere")
    for _ in range(2):
        rw.export(build(SMALL | {"nodes": 2}), "host", tmp_path, replace=True)
        assert texts_in(tmp_path) == exported(SMALL | {"nodes": 2}, "host") | own | {
            "host/node2/netplan.yaml": "edited"
        }
        assert (tmp_path / "host/link").readlink() == Path("nowhere")


def test_an_edited_file_is_replaced_only_when_asked(tmp_path):
    rw.export(build(SMALL), "bom,frr", tmp_path)
    (tmp_path / "frr/leaf0/frr.conf").write_text("mine")
    before, smaller = texts_in(tmp_path), SMALL | {"nodes": 3}
    with pytest.raises(rw.InputError, match=r"leaf0/frr\.conf: was edited"):
        rw.export(build(smaller), "bom,frr", tmp_path)
    assert texts_in(tmp_path) == before
    rw.export(build(smaller), "bom,frr", tmp_path, replace=True)
    assert texts_in(tmp_path) == exported(smaller, "bom,frr")


def test_a_folder_of_the_users_is_not_taken_over(tmp_path):
    (tmp_path / "bom").mkdir()
    (tmp_path / "bom/bom.csv").write_text("mine")
    (tmp_path / "frr").symlink_to("bom")
    for target, message in (("bom", "exists already"), ("frr", "not a plain folder")):
        with pytest.raises(rw.InputError, match=message):
            rw.export(build(SMALL), target, tmp_path)
    assert (tmp_path / "bom/bom.csv").read_text() == "mine"


def spread_out(width, chip=None, latency="1us", **pfc):
    """Few nodes to a rack, for long cables; a small buffer; and no congestion control."""
    return build(
        {
            "nodes": 48,
            "node": {"preset": "dgx-h100", "gpus": 1},
            "facility": {"rack": {"width": width, "units": 10}, "row_racks": 64},
            "fabric": {
                "transport": "roce",
                "topology": "tor",
                "congestion_control": "none",
                "link_latency": latency,
                "switch": {"ports": 8, "buffer": "16MiB", "chip": chip},
                "qos": {"pfc": pfc, "ecn": {"kmin": "100KB", "kmax": "400KB", "pmax": 0.1}},
                "nic": {"timeout": 8},
            },
        }
    )


def sonic_configs(folder):
    return {file.parent.name: json.loads(file.read_text()) for file in folder.glob("sonic/*/config_db.json")}


@pytest.mark.parametrize(
    ("width", "chip", "longest_m", "drops"),
    [
        ("3m", None, 75, False),
        ("10m", "generic", 300, False),
        ("10m", "spectrum-4", 300, False),
        # Without a chip, headroom is for the default latency, which is that of 200 m.
        ("10m", None, 300, True),
    ],
)
def test_the_exported_headroom_holds_in_the_worst_incast(tmp_path, width, chip, longest_m, drops):
    """All hosts send to one, and every link is as long as the longest cable and has that port's headroom."""
    notes, ports = rw.export(spread_out(width, chip), "sonic", tmp_path).notes, []
    for config in sonic_configs(tmp_path).values():
        for port, length in config["CABLE_LENGTH"]["railwright"].items():
            buffer = config["BUFFER_PROFILE"][config["BUFFER_PG"][f"{port}|3"]["profile"]]
            ports.append((int(length.removesuffix("m")), int(buffer["xoff"])))
    length_m, headroom_bytes = max(ports)
    assert length_m == longest_m
    result = send(
        spread_out(width, latency=f"{5 * length_m}ns", headroom=headroom_bytes), range(1, 48), 0, 3e6
    )
    assert (result.outcome, result.counters.drops > 0) == ("complete", drops)
    assert result.counters.pfc_pauses > 100
    assert any("headroom is below what the cable needs" in note for note in notes) == drops


@pytest.mark.parametrize("chip", [None, "spectrum-4"])
def test_sonic_has_the_thresholds_that_are_simulated(tmp_path, chip):
    rw.export(fabric := spread_out("10m", chip), "sonic", tmp_path)
    configs = sonic_configs(tmp_path)
    plan, first = rw.plan_qos(fabric), fabric.first_network_link
    simulated = {
        end: headroom
        for link, headroom in enumerate(plan.headroom_bytes, first)
        for end in fabric.link_ends(2 * link)
        if not end.startswith("node")
    }
    written = {}
    for number in range(fabric.switches.count):
        config = configs[name := fabric.names.device(fabric.switches.first + number)]
        priority, aside = config["DSCP_TO_TC_MAP"]["railwright"]["26"], 0
        for port in config["PORT"]:
            assert config["PORT_QOS_MAP"][port]["pfc_enable"] == priority
            buffer = config["BUFFER_PROFILE"][config["BUFFER_PG"][f"{port}|{priority}"]["profile"]]
            written[f"{name}:p{int(port.removeprefix('Ethernet')) // 8 + 1}"] = int(buffer["xoff"])
            aside += int(buffer["size"])
            assert 2 ** int(buffer["dynamic_th"]) == plan.classes[plan.number("training")].alpha
            ecn = config["WRED_PROFILE"][config["QUEUE"][f"{port}|{priority}"]["wred_profile"]]
            keys = ("green_min_threshold", "green_max_threshold", "green_drop_probability", "ecn")
            assert [ecn[key] for key in keys] == ["100000", "400000", "10", "ecn_all"]
        shared = int(config["BUFFER_POOL"]["ingress_lossless_pool"]["size"])
        assert shared == plan.shared_bytes[number] == (16 << 20) - aside
    assert written == simulated


def test_the_command_lists_what_it_wrote(tmp_path):
    (tmp_path / "cluster.json").write_text(json.dumps(SMALL))
    answer = run_json(
        "export", "cluster.json", "--to", "all", "--out", "out", "--set", "nodes=3", cwd=tmp_path
    )
    files = texts_in(tmp_path / "out")
    assert sorted(answer["files"]) == sorted(f"out/{path}" for path in files)
    assert answer["skipped"].keys() == {"hccl", "ibsim"} == TARGETS.keys() - answer["targets"].keys()
    assert ("host/node2/netplan.yaml" in files, "host/node3/netplan.yaml" in files) == (True, False)
    for target, software in answer["targets"].items():
        manifest = files.pop(f"{target}/MANIFEST.txt")
        assert software in manifest.splitlines()[0]
        for digest, path in re.findall(r"^(\w+)  (.*)", manifest, re.MULTILINE):
            assert sha256(files.pop(f"{target}/{path}").encode()).hexdigest() == digest
    assert files == {}


@pytest.mark.parametrize(
    ("to", "message"), [("sonik", "Did you mean 'sonic'"), ("frr,hccl", "hccl needs Ascend nodes")]
)
def test_the_command_refuses_a_target_that_cannot_be_written(tmp_path, to, message):
    (tmp_path / "cluster.json").write_text(json.dumps(SMALL))
    done = run("export", "cluster.json", "--to", to, "--out", "out", cwd=tmp_path)
    assert (done.returncode, message in done.stderr, (tmp_path / "out").exists()) == (2, True, False)
