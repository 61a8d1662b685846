"""Rules that no incident or sample sets off, and how findings are joined."""

import json

import pytest

import railwright as rw
from tests import outputs as o


def hosts(usual, odd, name="out"):
    return {f"n{i}/{name}": odd if i == 2 else usual for i in range(1, 4)}


def wred(kmin, kmax):
    return (
        "policy-map type queuing out\n  class type queuing c-out-8q-q3\n"
        f"    random-detect minimum-threshold {kmin} kbytes maximum-threshold {kmax} kbytes "
        "drop-probability 7 weight 0 ecn\n"
    )


def bgp(state):
    return (
        "BGP router identifier 10.0.0.1, local AS number 65001\n"
        "Neighbor V AS MsgRcvd MsgSent TblVer InQ OutQ Up/Down State/PfxRcd\n"
        f"10.0.0.2 4 65002 10 10 0 0 0 00:10:11 {state}\n"
    )


def rank_table(*ids):
    devices = ",".join(
        f'{{"device_id":"{i}","device_ip":"10.0.0.{i + 1}","rank_id":"{r}"}}' for i, r in enumerate(ids)
    )
    return f'{{"version":"1.0","server_count":"1","server_list":[{{"server_id":"s1","device":[{devices}]}}]}}'


def sonic(xoff):
    return json.dumps(
        {
            "BUFFER_POOL": {"ingress_lossless_pool": {"size": "12000000"}},
            "PORT": {"Ethernet0": {"speed": "400000"}},
            "PORT_QOS_MAP": {"Ethernet0": {"pfc_enable": "3,4"}},
            "CABLE_LENGTH": {"AZURE": {"Ethernet0": "300m"}},
            "BUFFER_PG": {"Ethernet0|3-4": {"profile": "lossless"}},
            "BUFFER_PROFILE": {"lossless": {"xoff": str(xoff), "size": str(xoff)}},
        }
    )


def perftest(gbps):
    return (
        " RDMA_Write BW Test\n Dual-port : OFF  Device : mlx5_0\n Mtu : 4096[B]\n"
        " #bytes #iterations BW peak[Gb/sec] BW average[Gb/sec] MsgRate[Mpps]\n"
        f" 65536 5000 {gbps}.00 {gbps}.00 0.7\n"
    )


MLXLINK = (
    "Operational Info\n----------------\nState : Active\nPhysical state : LinkUp\nSpeed : 400G\nWidth : 4x\n"
    "FEC : Standard RS-FEC - RS(544,514)\n\nModule Info\n-----------\nIdentifier : OSFP\n"
    "Rx Power Current [dBm] : 1.0,{},1.0,1.0 [-8..5]\n\n"
    "Physical Counters and BER Info\n---\nEffective Physical BER : {}\n"
)
HCCL_WAIT = "[ERROR] HCCL(7,python): Task run failed, Notify register, remote rank:[{}], rankId[0]\n"
RAS = (
    "#0-0 (27a0) MISMATCH\n  Communicator ranks have different AllReduce operation counts\n"
    "  7 ranks have launched up to operation 41\n"
    "  Rank 3 has launched up to operation {} -- GPU 3 managed by process 77 on node 10.0.0.1\n"
)
INTERRUPTS = "mlx5_0/device/local_cpulist:0-47\nmlx5_0/irqs/effective_affinity_list:{}\n"
GOVERNOR = "cpu0/cpufreq/scaling_governor:{}\n"
TLS = "dev_id:0, tls switch[{}](0:disable, 1:enable)\n"
CLOCK = "System time     : {} seconds fast of NTP time\n"
CMDLINE = "BOOT_IMAGE=/vmlinuz root=/dev/sda1 intel_iommu=on{}\n"
OLD_NCCL = o.nccl_log("n1", version="2.12.12")

# A rule, files that set it off, and the same files healthy.
CASES = [
    ("host.pcie-link", {"a": o.lspci(width=8)}, {"a": o.lspci()}),
    ("host.pcie-payload", hosts(o.lspci(), o.lspci().replace("256 b", "128 b")), hosts(o.lspci(), o.lspci())),
    ("host.iommu", {"a": CMDLINE.format("")}, {"a": CMDLINE.format(" iommu=pt")}),
    ("host.clock", {"a": CLOCK.format("4.500")}, {"a": CLOCK.format("0.000012")}),
    ("host.versions", hosts(o.ibstat(), o.ibstat().replace("28.39", "28.36")), hosts(o.ibstat(), o.ibstat())),
    ("host.huge-pages", hosts("HugePages_Total: 9\n", "HugePages_Total: 0\n"), {"a": "HugePages_Total: 0\n"}),
    ("network.pfc-mismatch", hosts(o.mlnx_qos(), o.mlnx_qos(4)), hosts(o.mlnx_qos(), o.mlnx_qos())),
    (
        "network.lossy-class",
        {"q": o.mlnx_qos(), "e": "NCCL_IB_TC=160\n"},
        {"q": o.mlnx_qos(), "e": "NCCL_IB_TC=106\n"},
    ),
    ("network.ecn-thresholds", {"a": wred(3000, 150)}, {"a": wred(150, 3000)}),
    ("network.npu-tls", hosts(TLS.format(0), TLS.format(1)), hosts(TLS.format(0), TLS.format(0))),
    ("network.headroom", {"a": sonic(20_000)}, {"a": sonic(400_000)}),
    ("network.fec", {"a": MLXLINK.format(1, "3E-7")}, {"a": MLXLINK.format(1, "15E-255")}),
    ("network.optics", {"a": MLXLINK.format(-14, "15E-255")}, {"a": MLXLINK.format(1, "15E-255")}),
    ("speed.rdma-test", {"a": perftest(180), "b": o.ibstat()}, {"a": perftest(390), "b": o.ibstat()}),
    ("network.bgp", {"a": bgp("Active")}, {"a": bgp("12")}),
    ("network.rank-table", {"a": rank_table(0, 0)}, {"a": rank_table(0, 1)}),
    ("settings.unknown", {"a": "HCCL_IB_TC=1\n"}, {"a": "HCCL_RDMA_TC=132\n"}),
    (
        "settings.version",
        {"a": "NCCL_NVLS_ENABLE=1\n", "b": OLD_NCCL},
        {"a": "NCCL_DEBUG=INFO\n", "b": OLD_NCCL},
    ),
    ("settings.range", {"a": "NCCL_IB_RETRY_CNT=13\n"}, {"a": "NCCL_IB_RETRY_CNT=7\n"}),
    ("settings.harmful", {"a": "NCCL_P2P_DISABLE=1\n"}, {"a": "NCCL_P2P_DISABLE=0\n"}),
    (
        "settings.no-device",
        {"a": "NCCL_IB_HCA=mlx4\n", "b": o.ibstat()},
        {"a": "NCCL_IB_HCA=mlx5\n", "b": o.ibstat()},
    ),
    (
        "settings.unequal",
        hosts("NCCL_IB_TC=106\n", "NCCL_IB_TC=160\n"),
        hosts("NCCL_IB_TC=106\n", "NCCL_IB_TC=106\n"),
    ),
    ("speed.below-prediction", {"a": o.nccl_tests(["n1"], 150)}, {"a": o.nccl_tests(["n1"], 470)}),
    (
        "hang.missing-rank",
        {"a": "".join(o.timeout(r, 5, "ALLREDUCE") for r in (0, 1, 3))},
        {"a": o.nccl_log("n1")},
    ),
]


@pytest.mark.parametrize(
    ("busbw_gbs", "severity", "words"),
    [
        (470, "info", "Normal"),
        (290, "info", "A little low"),
        (250, "warning", "all_"),
        (150, "error", "all_"),
    ],
)
def test_a_bandwidth_is_graded_by_its_share_of_the_prediction(busbw_gbs, severity, words, tmp_path):
    (found,) = o.diagnose(tmp_path, {"a": o.nccl_tests(["n1"], busbw_gbs)}).findings
    assert (found.severity, found.summary[: len(words)]) == (severity, words)


@pytest.mark.parametrize(
    ("node", "words"), [("dgx-a100", "ran on NVIDIA H100"), ({"preset": "dgx-h100", "nics": 2}, "too fast")]
)
def test_a_run_that_cannot_be_of_the_cluster_gets_no_verdict(node, words, tmp_path):
    (tmp_path / "a").write_text(o.nccl_tests(["n1", "n2"], 400))
    found = rw.diagnose([tmp_path / "a"], cluster=rw.load_cluster({"nodes": 2, "node": node}))
    assert (found.findings, found.checks["speed.below-prediction"]) == ((), "not checked")
    assert any(words in each.reason for each in found.not_checked)


@pytest.mark.parametrize(("rule", "faulty", "healthy"), CASES, ids=[case[0] for case in CASES])
def test_a_rule_tells_faulty_from_healthy(rule, faulty, healthy, tmp_path):
    assert [alarm[0] for alarm in o.alarms(o.diagnose(tmp_path / "logs", faulty))] == [rule]
    assert o.diagnose(tmp_path / "data", healthy).verdict == "clean"


DISCARDS = {
    "rx_prio3_buf_discard": "PFC headroom",
    "rx_prio3_discards": "PFC headroom",
    "rx_prio0_discards": "outside the lossless priority",
    "rx_prio3_cong_discard": "The host is congested",
    "rx_discards_phy": "outside the lossless priority",
    "tx_discards_phy": "outside the lossless priority",
}


@pytest.mark.parametrize("counter", DISCARDS)
def test_new_discards_are_found_beside_old_ones_of_any_other_counter(counter, tmp_path):
    old = dict.fromkeys(DISCARDS, 90_000)
    files = {
        f"n1/eth0.{when}": o.ethtool(tx_prio3_pause=pauses, **old | {counter: count})
        for when, pauses, count in (("before", 1, 7), ("after", 9, 5007))
    }
    first = o.diagnose(tmp_path, files).findings[0]
    assert "5,000" in first.summary
    assert DISCARDS[counter] in first.fix
    assert f"{counter}: 5007" in first.evidence[0].text


def test_one_fault_on_500_hosts_is_one_finding(tmp_path):
    (finding,) = o.diagnose(tmp_path, {f"n{i}/lspci": o.lspci("+") for i in range(1, 501)}).findings
    assert (finding.where, len(finding.places)) == ("n[1-500]", 500)


def test_silence_takes_only_its_place(tmp_path):
    diagnosis = o.diagnose(tmp_path, hosts(o.lspci("+"), o.lspci("+")), silence=["host.*@n2"])
    assert (diagnosis.findings[0].places, diagnosis.silenced[0].places) == (("n1", "n3"), ("n2",))


def test_a_baseline(tmp_path):
    o.diagnose(tmp_path / "before", {"a": o.nccl_tests(["n1", "n2"], 400)})
    rw.save_baseline(tmp_path / "before", out=tmp_path / "saved")
    for gbs, result in ((390, "pass"), (340, "fail")):
        files = {"a": o.nccl_tests(["n3", "n4"], gbs)}
        diagnosis = o.diagnose(tmp_path / "after", files, baseline=tmp_path / "saved")
        assert diagnosis.checks["speed.below-baseline"] == result


def test_a_rank_is_mapped_to_its_switch_port(tmp_path):
    files = {"a": "".join(o.timeout(rank, 5, "ALLREDUCE") for rank in range(16) if rank != 11)}
    cluster = rw.load_cluster({"nodes": 2, "node": "dgx-h100"})
    assert "node1/nic3:p0 to leaf" in o.diagnose(tmp_path, files, cluster=cluster).findings[0].summary


def test_affinity_is_not_passed_without_a_topology(tmp_path):
    assert o.diagnose(tmp_path, {"a": o.lspci()}).checks["host.affinity"] == "not checked"


def _firmware(host):
    return o.ibstat().replace("28.39", "28.36") if host == "n3" else o.ibstat()


NAMES = ["n1", "n2", "n3", "n4"]
LAYOUTS = {
    "a file per host": {f"{h}.txt": _firmware(h) for h in NAMES},
    "host and tool": {f"{h}_ibstat.txt": _firmware(h) for h in NAMES},
    "tool and host": {f"ibstat-{h}.txt": _firmware(h) for h in NAMES},
    "a folder per tool": {f"{tool}/{h}.txt": _firmware(h) for h in NAMES for tool in ("ibstat", "run1")},
    "prompts": {"all": "".join(f"root@{h}:~# ibstat\n{_firmware(h)}" for h in NAMES)},
    "Ansible": {"all": "".join(f"{h} | CHANGED | rc=0 >>\n{_firmware(h)}" for h in NAMES)},
    "clush": {"all": "".join(f"{'-' * 15}\n{h}\n{'-' * 15}\n{_firmware(h)}" for h in NAMES)},
    "ethtool": {
        f"{h}/i": f"driver: mlx5_core\nversion: 24.04\nfirmware-version: 28.{int(h == 'n3')} (MT_838)\n"
        for h in NAMES
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_hosts_are_told_apart(layout, tmp_path):
    assert [alarm[:2] for alarm in o.alarms(o.diagnose(tmp_path, LAYOUTS[layout]))] == [
        ("host.versions", "n3")
    ]


@pytest.mark.parametrize("cell", ["FAILED", "", "0", "nan"])
def test_a_pair_that_failed_is_slow(cell, tmp_path):
    table = f"host_a,host_b,size,busbw\nn1,n2,8,49\nn2,n3,8,{cell}\nn3,n4,8,{cell}\nn4,n1,8,48\n"
    assert o.diagnose(tmp_path, {"a": table}).findings[0].where == "n3"


def test_a_speed_that_was_not_judged_is_not_clean(tmp_path):
    assert o.diagnose(tmp_path, {"a": o.nccl_tests(["n1", "n2"], 90)}).verdict == "incomplete"


def test_what_a_script_does_not_export_sets_nothing(tmp_path):
    script = (
        '#!/bin/sh\nNCCL_ARGS="-b 8"\nexport NCCL_P2P_DISABLE=1\nunset NCCL_P2P_DISABLE\nNCCL_NOPE=1 srun x\n'
    )
    assert [where for _, where, _ in o.alarms(o.diagnose(tmp_path, {"n1/a": script}))] == ["n1/NCCL_NOPE"]


def test_a_mismatch_is_not_also_blamed_on_the_network(tmp_path):
    log = "".join(o.timeout(rank, 5, "BROADCAST" if rank == 2 else "ALLREDUCE") for rank in range(4))
    assert [alarm[:2] for alarm in o.alarms(o.diagnose(tmp_path, {"a": log}))] == [
        ("hang.mismatch", "rank 2")
    ]


@pytest.mark.parametrize(
    ("rule", "faulty", "healthy"),
    [
        ("host.numa", INTERRUPTS.format("48-95"), INTERRUPTS.format("0-7")),
        ("host.cpu-power", GOVERNOR.format("powersave"), GOVERNOR.format("performance")),
        (
            "network.watchdog-off",
            sonic(400_000),
            sonic(400_000)[:-1] + ', "PFC_WD": {"Ethernet0": {"detection_time": "200"}}}',
        ),
        ("hang.missing-rank", RAS.format(40), RAS.format(41)),
        ("hang.missing-rank", HCCL_WAIT.format(5), HCCL_WAIT.format(0)),
    ],
)
def test_a_rule_speaks_only_of_its_fault(rule, faulty, healthy, tmp_path):
    assert [finding.rule for finding in o.diagnose(tmp_path, {"a": faulty}).findings] == [rule]
    assert o.diagnose(tmp_path, {"a": healthy}).findings == ()
