"""Users' names stay text, and stay apart, in every export."""

import csv
import json
import re

import pytest

import railwright as rw
from tests.deploy.exports import SMALL, exported, repeated, table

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
