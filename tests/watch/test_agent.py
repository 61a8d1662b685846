"""What the agent reads of a host and of switches."""

import json
import os
import re
import shutil
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from ruamel.yaml import YAML
from typer.testing import CliRunner

from railwright.cli import app
from railwright.doctor.ports import columns_of
from railwright.watch.agent.ethtool import Statistics
from railwright.watch.agent.events import KEPT_S
from railwright.watch.agent.machine import Machine
from railwright.watch.agent.switches import PATHS, Endpoint
from railwright.watch.agent.totals import LARGEST, Spread, Totals
from railwright.watch.simulated.switches import serving_metrics
from tests.watch.rig import Rig, add_nic, write

KEY = ("port", "counter")


def totals_of(readings):
    totals = Totals()
    return [totals.take({KEY: raw}) or totals.values[KEY] for raw in readings]


@pytest.mark.parametrize(
    ("readings", "grown"),
    [
        ([5, 7, 7, 20], 15),
        ([900, 1000, 3, 10], 110),  # reset
        ([2**32 - 10, 5], 15),
        ([2**64 - 10, 5], 15),
        ([2**32 - 3 * 10**8, 2**32 - 10**8, 10**8], 4 * 10**8),
        ([3_500_000_000, 3_500_000_000, 0, 0], 0),  # a reset, high in the range of 32 bits
        ([2**32 - 1, 2**32 - 1, 4], 4),  # saturated, and then cleared
        ([500, 0, 502], 2),  # a query that failed
        ([500, 0, 0, 0, 502], 2),
        ([500, 0, 0, 3, 600], 600),  # a reset after all
        ([10**12, 10**12 - 5, 10**12 + 5], 10),
        ([1000, 999, 999], 0),
    ],
)
def test_totals_grow_by_what_was_counted(readings, grown):
    totals = totals_of(readings)
    assert totals[-1] - totals[0] == grown


@given(st.lists(st.integers(0, 2**64) | st.integers(0, 9), min_size=1, max_size=20))
def test_totals_never_fall(readings):
    totals = totals_of(readings)
    assert totals == sorted(totals)
    assert totals[-1] <= LARGEST


def test_rare_readings_give_an_even_rate():
    spread, seen = Spread(), []
    for now_s in range(120):
        if now_s % 30 == 0:
            spread.take({KEY: 300 * now_s}, now_s)
        seen.append(spread.at(now_s)[KEY])
    assert all(abs(after - before - 300) <= 1 for before, after in pairwise(seen[30:]))


def test_a_plain_tree_with_files_that_are_rewritten_replaced_and_removed(tmp_path, caplog):
    port = add_nic(tmp_path, "mlx5_0", symbol_error=900, port_xmit_data=0, link_downed="N/A (no PMA)")
    add_nic(tmp_path, "mlx5_1", port_rcv_errors=65535)
    rig = Rig({"a": tmp_path})
    assert rig.run(3) == []
    assert "port_rcv_errors of mlx5_1 has reached its top" in caplog.text
    assert [fact.name for fact in rig.monitor.hosts.by_name["a"].facts["blind spots"]] == [
        "counter_saturated"
    ]

    (port / "counters/symbol_error").write_text("")  # between the truncation and the write
    write(port, {"counters/port_xmit_data": 1000})
    rig.run(1)
    (port / "counters/symbol_error").write_text("0\n")
    assert rig.run(3) == []
    assert rig.grown("a/mlx5_0", "sent") == 4000
    write(port, {"counters/symbol_error": 50})
    assert rig.run(3) == [("network.link-errors", "a/mlx5_0")]
    assert rig.grown("a/mlx5_0", "corrupt") == 50
    assert rig.run(20) == []

    write(add_nic(tmp_path, "mlx5_2").parents[1], {"device/physfn": "a virtual function"})
    rig.run(1)
    open_files = len(list(Path("/dev/fd").iterdir()))
    for device in ("mlx5_1", "mlx5_2"):
        shutil.rmtree(tmp_path / "class/infiniband" / device)
    assert rig.run(20) == [("network.port-down", "a/mlx5_1")]
    assert len(list(Path("/dev/fd").iterdir())) < open_files
    add_nic(tmp_path, "mlx5_1", port_rcv_errors=7)
    assert rig.run(20) == []


def test_a_nics_narrow_pcie_link_and_its_pauses_are_one_alert(tmp_path):
    device = add_nic(tmp_path, "mlx5_0").parents[1] / "device"
    write(device, {"current_link_width": 4, "max_link_width": 16, "net/eth2/dev_port": 0})
    rig = Rig({"a": tmp_path})
    for second in range(12):
        paused = f"NIC statistics:\n     rx0_packets: 5\n     tx_prio3_pause_duration: {second * 500_000}"
        errors = f"BadTLP {second * 20}\nTOTAL_ERR_COR {second * 20}"
        write(tmp_path, {"commands/ethtool -S eth2": paused, device / "aer_dev_correctable": errors})
        found = rig.run(1)
    assert found == [("host.pcie-link", "a/mlx5_0")]
    chain = {effect.rule for effect in rig.monitor.alerts.open[0].chain}
    assert chain == {"host.pcie-link", "host.aer", "network.pause-storm"}


def test_an_xid_is_an_alert_for_a_while_and_a_programs_line_is_none(tmp_path):
    line = "NVRM: Xid (PCI:0000:3b:00): 79, pid=1, GPU has fallen off the bus."
    write(tmp_path, {"kmsg": f"12,7,5000,-;{line}"})
    rig = Rig({"a": tmp_path})
    assert rig.run(3) == []
    with (tmp_path / "kmsg").open("a") as log:
        log.write(f"4,8,6000,-;{line}\n")
    assert rig.run(3) == [("host.xid", "a/0000:3b:00")]
    assert rig.run(int(KEPT_S) - 10)
    assert rig.run(20) == []


def test_real_output_of_the_accelerators_tools(shared, tmp_path):
    samples, nvidia, ascend = shared / "samples", tmp_path / "nvidia", tmp_path / "ascend"
    add_nic(nvidia, "mlx5_0")
    outputs = {
        nvidia / "commands/nvidia-smi -q": "nvidia-smi-q/535.161.08-h100-power-brake.txt",
        nvidia / "commands/mlxlink -d mlx5_0 -m": "mlxlink/osfp-module-info-trimmed.txt",
        ascend / "commands/npu-smi info": "npu-smi/info-8npu-with-processes.txt",
        ascend / "commands/hccn_tool -i 3 -stat -g": "hccn-tool/stat-trimmed.txt",
        ascend / "commands/hccn_tool -i 3 -lldp -g": "hccn-tool/lldp-trimmed.txt",
    }
    write(tmp_path, {path: (samples / name).read_text() for path, name in outputs.items()})
    with (ascend / "commands/hccn_tool -i 3 -lldp -g").open("a") as trimmed:
        trimmed.write("System Name TLV\n\tleaf7.example.com\n")
    rig = Rig({"gpu": nvidia, "npu": ascend})
    assert rig.run(3) == [("host.throttling", "gpu/GPU0, gpu/GPU1 and 6 more")]
    hosts = rig.monitor.hosts
    assert {optic.port for optic in hosts.by_name["gpu"].facts["optics"]} == {"mlx5_0"}
    assert sum(fact.kind == "accelerator" for fact in hosts.by_name["npu"].all_facts()) == 8
    assert hosts.by_name["npu"].layout.ports == ("NPU3",)
    assert hosts.peers["npu", "NPU3"] == ("leaf7", "400GE1/1/20:2")


def test_a_stand_in_runs_no_tool_and_one_that_hangs_or_babbles_stops_nothing_else(
    tmp_path, monkeypatch, caplog
):
    tools, sysfs = tmp_path / "bin", tmp_path / "sys"
    scripts = {"nvidia-smi": f"echo >> {tmp_path}/ran; sleep 60", "lldpctl": "echo '[1, 2'"}
    scripts |= dict.fromkeys(("npu-smi", "mlxlink", "hccn_tool"), "true")
    write(tools, {name: f"#!/bin/sh\n{script}" for name, script in scripts.items()})
    for name in scripts:
        (tools / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tools}:{os.environ['PATH']}")
    port = add_nic(sysfs, "mlx5_0", symbol_error=0)
    write(port.parents[1], {"device/net/eth2/dev_port": 0})
    assert Rig({"a": sysfs}).run(3) == []
    assert not (tmp_path / "ran").exists()

    def with_tools(folder):
        machine = Machine(folder, timeout_s=3)
        machine.is_real, machine.statistics = True, lambda _: dict  # eth2 is not an interface of this host
        return machine

    write(sysfs, {"kmsg": ""})
    rig = Rig({"a": sysfs}, machine=with_tools)
    assert rig.run(100) == [("host.unreadable", "a")]
    assert (tmp_path / "ran").read_text() == "\n"
    assert "Cannot read neighbours" in caplog.text
    (port / "counters/symbol_error").write_text("50\n")
    assert ("network.link-errors", "a/mlx5_0") in rig.run(3)


def test_the_ioctl_gives_what_ethtool_prints():
    script = (
        "ip link add name one type veth peer name two && ethtool -S one && exec $0 -c '"
        "import json; from railwright.watch.agent.ethtool import Statistics;"
        'print(json.dumps(Statistics("one", lambda name: "xdp" not in name).read()))\''
    )
    if not all(map(shutil.which, ("ethtool", "ip", "unshare"))):
        pytest.skip("needs ethtool, ip and unshare")
    if subprocess.run(["unshare", "-n", "ip", "link", "add", "type", "veth"], check=False).returncode:
        pytest.skip("needs the right to make a network namespace with a veth")
    printed = subprocess.check_output(["unshare", "-n", "sh", "-c", script, sys.executable], text=True)
    expected = {
        name: int(n) for name, n in re.findall(r"^ +(\w+): (\d+)", printed, re.M) if "xdp" not in name
    }
    assert json.loads(printed.splitlines()[-1]) == expected
    assert expected["peer_ifindex"] > 0
    with pytest.raises(OSError, match="No such device"):
        Statistics("no-such-nic", bool).read()


def test_the_shipped_subscription_has_every_path_that_is_read():
    config = YAML(typ="safe").load(Path(__file__).parents[2] / "examples/watch/gnmic.yaml")
    subscribed = tuple(path for each in config["subscriptions"].values() for path in each["paths"])
    assert [path for path in PATHS if not path.startswith(subscribed)] == []
    counters = [path.rpartition("/")[2] for path in PATHS if "/counters/" in path]
    assert [leaf for leaf in counters if not columns_of(leaf) and "transitions" not in leaf] == []


def test_switches_as_gnmic_names_them():
    def metrics(errors, *statuses):
        own = 'interface_name="Ethernet1/1",source="leaf0.example.com:6030",subscription_name="ports"'
        stem = "gnmic_ports_openconfig_interfaces_interfaces_interface_"
        lines = ["# TYPE x untyped", "no metric {", f"{stem}state_counters_out_octets{{{own}}} NaN"]
        for labels in (own, own.replace("Ethernet1/1", "Port-Channel1")):
            lines.append(
                f"{stem}openconfig_if_ethernet_ethernet_state_counters_in_crc_errors{{{labels}}} {errors} 9"
            )
        lines += [f'{stem}state_oper_status{{{own},oper_status="{word}"}} 1 {ms}' for word, ms in statuses]
        return lambda: "\n".join(lines)

    rig = Rig({})
    rig.metrics = metrics("1.5e+06", ("UP", 1000))
    assert rig.run(4) == []
    rig.metrics = metrics("1.50007e+06", ("UP", 1000))
    assert rig.run(4) == [("network.link-errors", "leaf0/Ethernet1/1")]
    assert rig.grown("leaf0/Ethernet1/1", "corrupt") == 70
    rig.metrics = metrics("1.50007e+06", ("DOWN", 2000), ("UP", 1000))
    assert rig.run(4) == [("network.port-down", "leaf0/Ethernet1/1")]
    rig.metrics = str
    assert rig.run(20) == [("host.silent", "leaf0")]


def test_an_endpoint_that_fails_is_logged_once_and_reports_nothing(caplog):
    line = 'interfaces_interface_state_counters_out_octets{interface_name="p1",source="leaf0"} 5\n'
    with serving_metrics(lambda: line + line.replace("leaf0", "cut-off")[:-1]) as url:
        endpoint = Endpoint(url)
        endpoint.read()
    assert [report.host for report in endpoint.reports()] == ["leaf0"]
    endpoint.read()
    endpoint.read()
    assert list(endpoint.reports()) == []
    assert caplog.text.count("Cannot read the switches") == 1


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--switches", "leaf0:9804"], "not a usable URL"),
        (["--switches", "http://127.0.0.1:port"], "not a usable URL"),
        (["--interval", "0"], "--interval"),
        (["--host", "a" * 200], "--host"),
        (["--sysfs", "no-such-folder"], "is not a folder"),
    ],
)
def test_bad_options_are_refused(tmp_path, options, words):
    result = CliRunner().invoke(app, ["agent", "--sysfs", str(tmp_path), *options])
    assert result.exit_code == 2
    assert words in result.output
