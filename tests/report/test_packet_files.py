"""The capture against tshark and scapy, and the other files against the run."""

import csv
import json
import re
import subprocess
from collections import Counter

import pytest
from scapy.contrib.roce import BTH
from scapy.layers.inet import IP
from scapy.layers.l2 import Ether
from scapy.utils import RawPcapReader

import railwright as rw
from tests.helpers import fabric_of, needs, send, star

PORT = "node1/nic0:p0"


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """Two hosts swamp each other and lose a few packets, so that their links carry every kind of frame."""
    fabric = star(
        4,
        congestion_control="dcqcn",
        qos={"pfc": {"xoff": "40KB"}, "ecn": {"kmin": "10KB", "kmax": "50KB"}},
        nic={"timeout": 6},
        faults=[{"loss": "node0/nic0", "rate": 0.01}],
    )
    sizes = [500_001, 500_000, 200_000, 200_000, 7]
    run = send(fabric, [1, 2, 2, 3, 1], [0, 0, 1, 1, 3], sizes, record=True, capture=PORT)
    return run, rw.write_packet_files(run, tmp_path_factory.mktemp("run")).parent


@needs("tshark")
def test_tshark_decodes_what_the_counters_count(recorded):
    run, folder = recorded
    names = [
        "infiniband.bth.opcode",
        "infiniband.reth.dmalen",
        "infiniband.aeth.syndrome",
        "infiniband.bth.psn",
    ]
    names += [
        "ip.dsfield.dscp",
        "ip.dsfield.ecn",
        "ip.checksum.status",
        "macc.cbfc.pause_time.c3",
        "_ws.malformed",
    ]
    command = ["tshark", "-r", folder / "capture.pcap", "-o", "ip.check_checksum:TRUE", "-T", "fields"]
    # It would take payloads of zeros for other protocols.
    command += ["--disable-protocol", "rpcordma", *(word for name in names for word in ("-e", name))]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    opcode, length, syndrome, psn, dscp, ecn, checksum, pause, malformed = zip(
        *(x.split("\t") for x in lines), strict=True
    )
    nic, opcodes = run.port_counters().of(PORT), Counter(opcode)

    assert set(opcodes) == {"6", "7", "8", "10", "17", "129", ""}
    assert not any(malformed)
    assert set(checksum) == {"1", ""}
    assert set(length) == {"500001", "200000", "7", ""}
    assert len(lines) - opcodes[""] == nic["tx_packets_phy"] + nic["rx_packets_phy"]
    assert opcodes["129"] == dscp.count("48") == nic["np_cnp_sent"] + nic["rp_cnp_handled"]
    assert ecn.count("3") == nic["np_ecn_marked_roce_packets"] > 0
    assert syndrome.count("96") == nic["packet_seq_err"] > 0
    assert pause.count("65535") + pause.count("0") == nic["rx_prio3_pause"] > 0
    assert {number for number, code in zip(psn, opcode, strict=True) if code == "8"} == {"122", "48"}


def test_scapy_computes_the_same_icrc(recorded):
    with RawPcapReader(str(recorded[1] / "capture.pcap")) as reader:
        frames = [data for data, _ in reader if data[12:14] == b"\x08\x00"]
    one_of_each = {(len(data), data[15], data[42]): data for data in frames}
    assert len(one_of_each) >= 8
    for data in [*one_of_each.values(), *frames[::20]]:
        packet = Ether(data)
        packet[BTH].icrc = packet[IP].chksum = None
        assert bytes(packet) == data


def test_the_tables_hold_the_run(recorded):
    run, folder = recorded

    def rows(name):
        return list(csv.DictReader((folder / name).read_text().splitlines()))

    assert [float(row["finish_us"]) for row in rows("completions.csv")] == run.finish_us.tolist()
    assert sum(int(row["rx_crc_errors_phy"]) for row in rows("ports.csv")) == run.counters.drops
    assert sum(int(row["np_cnp_sent"]) for row in rows("queue-pairs.csv")) == run.counters.cnps


def test_counters_have_the_names_that_real_nics_show(recorded, shared):
    known = (shared / "reference" / "facts.md").read_text()
    # Those that the fact sheet leaves out, from the kernel's mlx5/counters.rst.
    known += " ".join(f"`{way}_{name}`" for way in ("rx", "tx") for name in ("bytes_phy", "packets_phy"))
    known += "`tx_discards_phy` `rx_crc_errors_phy` `rx_oversize_pkts_phy` `tx_prio3_bytes` `rx_prio3_bytes`"
    names = [n for n in recorded[0].port_counters().names if not re.search("prio[067]", n)]
    assert [name for name in names if not name.startswith("sim_") and f"`{name}`" not in known] == []


def test_the_trace_has_each_flow_and_pause(recorded):
    run, folder = recorded
    events = json.loads((folder / "trace.json").read_text())["traceEvents"]
    assert [event["ts"] for event in events if event["ph"] == "e"] == run.finish_us.tolist()
    assert sum(event["name"] == "paused" for event in events) == run.counters.pfc_pauses
    queues_mib = [event["args"]["value"] for event in events if event["ph"] == "C" and event["pid"] == 3]
    assert max(queues_mib) * 2**20 == pytest.approx(run.counters.peak_queue_bytes, rel=0.2)


@pytest.mark.parametrize(
    "name", ["report.html", "ports.csv", "completions.csv", "trace.json", "capture.pcap"]
)
def test_its_own_files_are_replaced_and_the_users_are_not(name, recorded, tmp_path):
    for _ in range(2):
        rw.write_packet_files(recorded[0], tmp_path / "ours")
    (tmp_path / name).write_text("mine")
    with pytest.raises(rw.InputError, match="exists already"):
        rw.write_packet_files(recorded[0], tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {"ours", name}


def test_a_name_is_no_formula_in_a_spreadsheet(tmp_path):
    (tmp_path / "c.csv").write_text("a_device,a_port,b_device,b_port\n=h1,nic0,@s,p1\nh2,nic0,@s,p2\n")
    fabric = fabric_of(2, {"preset": "dgx-h100", "gpus": 1}, cables=str(tmp_path / "c.csv"))
    rw.write_packet_files(send(fabric, 0, 1, 1, record=True), tmp_path)
    assert not any(line[0] in "=@" for line in (tmp_path / "ports.csv").read_text().splitlines())


@pytest.mark.parametrize("until_us", [0, None])
@pytest.mark.parametrize("nodes", [1, 2])
def test_a_run_with_nothing_to_show_is_written_too(nodes, until_us, tmp_path):
    run = send(fabric_of(nodes), 0, [0, 8 * nodes - 1], 0, record=True, until_us=until_us)
    assert rw.write_packet_files(run, tmp_path).exists()
