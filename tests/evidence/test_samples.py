"""Real output of operators' tools, against what its manifest says of it."""

import csv
from collections import Counter

import pytest

import railwright as rw
from tests.outputs import alarms

NOT_EVIDENCE = ("hpcc",)

# A file; a kind of fact, and one of its fields or an event's name; how many facts there are of each value.
COUNTS = [
    ("dcgm-exporter/h100-excerpt.prom", "metric", None, 30),
    ("dcgmi-diag/json-persistence-fail.json", "self_test", "result", {"Pass": 7, "Fail": 1, "Warn": 1}),
    ("dcgmi-diag/table-fail.txt", "self_test", "result", {"Pass": 4, "Fail": 5}),
    ("eos/transceiver.txt", "optic", "port", 5),
    ("hccl-rank-table/a3-superpod-doc.json", "rank_table", "super_pods", {2: 1}),
    ("hccn-tool/lldp-trimmed.txt", "neighbour", "max_frame_bytes", {9216: 1}),
    ("hccn-tool/bundle-8npu.txt", "port_counters", "port", 8),
    ("ibdev2netdev/dgx-spark-two-down.txt", "port", "state", {"active": 2, "down": 2}),
    ("iblinkinfo/ndr-qm9700-switch-section.txt", "port", "state", {"active": 37 + 1, "down": 28}),
    ("ibnetdiscover/40-switch-fabric.txt", "port", "rate_gbps", {400: 2228}),
    ("ibstat/a100-all-active.txt", "port", "link_layer", {"InfiniBand": 8, "Ethernet": 1}),
    ("ibstat/h100-down-polling.txt", "port", "rate_gbps", {400: 6, 100: 4, 40: 2}),
    ("ibv-devinfo/mlx5.txt", "port", "rdma_mtu", {4096: 1, 1024: 2}),
    ("lldpctl/keyvalue-cumulus.txt", "neighbour", "peer_port", {"swp46": 2}),
    ("lldpctl/json-bjg45.json", "neighbour", "peer_port", {"25GE1/0/39": 1}),
    ("mlnx-qos/firmware-dcbx-ets.txt", "qos", "lossless", {(3,): 1}),
    ("nccl-debug-log/a100-4-nodes.log", "rank", "rank", 32),
    ("nccl-tests/new-layout-allgather-gke-roce.log", "benchmark", "avg_busbw_gbs", {59.3638: 1}),
    ("nccl-tests/old-layout-allreduce.log", "benchmark", "ranks", {8: 1}),
    ("npu-smi/info-8npu-with-processes.txt", "accelerator", "health", {"OK": 8}),
    ("nvidia-smi-nvlink/status-a100.txt", "scale_up_link", "speed_gbs", {25: 96}),
    ("nvidia-smi-q/535.154.05-rtx4090.txt", "accelerator", None, 8),
    ("nvidia-smi-topo/8gpu-nv18-8nic.txt", "topology", None, 16),
    ("nxos-lldp/neighbors-detail-nxos-10.txt", "neighbour", None, 40),
    ("nxos-lldp/neighbors-wrapped-names.txt", "neighbour", None, 15),
    ("perftest/write-bw-16qp-rdma-cm.log", "perftest", "queue_pairs", {16: 1}),
    ("perftest/write-bw-all-sizes-server-and-client.log", "perftest", None, 2),
    ("rocev2-pcap/rc-send.pcap", "capture", "roce_frames", {105: 1}),
    ("show-gids/roce-tabs.txt", "gid", "version", {1: 2, 2: 2}),
]

FAULTY = {
    "dcgmi-diag/table-row-remap-error-trimmed.txt": "host.self-test",
    "dmesg/aer-corrected-badtlp.log": "host.aer",
    "dmesg/mlx5-pcie-x8-limited.log": "host.pcie-link",
    "dmesg/syslog-ib-link-flap.log": "network.link-flap",
    "dmesg/xid-119-gsp-timeout.log": "host.xid",
    "ibstat/h100-down-polling.txt": "network.port-down",
    "nccl-debug-log/ib-completion-error-12.log": "job.rdma-error",
    "nccl-debug-log/socket-fallback-torn-lines.log": "network.socket-fallback",
    "nvidia-smi-q/535.161.08-h100-power-brake.txt": "host.throttling",
    "pytorch-watchdog/desync-report-trimmed.log": "hang.missing-rank",
    "sysfs-infiniband/h100-node.tar.gz": "network.link-flap",
    "sonic-pfcwd/stats-stormed.txt": "network.pause-storm",
}

HEALTHY = """
    dcgm-exporter/* dcgmi-diag/*pass* dmesg/*power* eos/* ethtool-s/*discards* hccl-*/* hccn-tool/stat*
    ibdev2netdev/mlx4* ibnetdiscover/40* ibstat/*all-active* ibv-devinfo/mlx5* lldpctl/* lspci-vvv/h100*
    mlnx-qos/* mlxlink/* nccl-debug-log/a100* nccl-tests/old* nccl-topo-xml/* npu-smi/* *nvlink/*100*
    nvidia-smi-q/*rtx* nvidia-smi-q/560* nvidia-smi-topo/* nxos-config/* nxos-lldp/* rocev2-pcap/* show-gids/*
    sonic-config-db/* sonic-pfc-counters/*zero* sysfs-infiniband/hfi1*
    nccl-tests/*gke* nccl-tests/*off* perftest/*16qp*
"""


def test_every_format_is_known_by_its_content(shared, tmp_path):
    with (shared / "samples/MANIFEST.tsv").open() as manifest:
        rows = [r for r in csv.DictReader(manifest, delimiter="\t") if not r["file"].startswith(NOT_EVIDENCE)]
    wrong = []
    for row in rows:
        (tmp_path / "pasted").write_bytes((shared / "samples" / row["file"]).read_bytes())
        if not any(row["format"] in file.formats and file.facts for file in rw.parse(tmp_path / "pasted")):
            wrong.append(row["file"])
    assert len(rows) > 150
    assert wrong == []


@pytest.mark.parametrize(("name", "kind", "field", "expected"), COUNTS)
def test_facts(name, kind, field, expected, shared):
    facts = [fact for fact in rw.parse(shared / "samples" / name)[0].facts if fact.kind == kind]
    found = Counter(getattr(fact, field) if field else id(fact) for fact in facts)
    assert (len(found) if isinstance(expected, int) else dict(found)) == expected


@pytest.mark.parametrize("name", FAULTY)
def test_faulty_samples(name, shared):
    assert alarms(rw.diagnose(shared / "samples" / name))[0][0] == FAULTY[name]


@pytest.mark.parametrize("pattern", HEALTHY.split())
def test_healthy_samples(pattern, shared):
    files = list((shared / "samples").glob(pattern))
    assert files
    assert [alarm for file in files for alarm in alarms(rw.diagnose(file))] == []
