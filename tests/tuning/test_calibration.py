import numpy as np
import pytest

import railwright as rw
from railwright.cluster.loading import with_keys
from tests.helpers import fabric_of, predict, run, run_json

SIZES = [8 * 4**i for i in range(16)]
BASE = {"nodes": 4, "node": "dgx-a100", "fabric": {"transport": "infiniband"}}


def nccl_log(times_us, nodes, *, collective="all_reduce", gpu="A100-SXM4-80GB", before="", wrong=0):
    """As nccl-tests prints it, on nodes of eight."""
    lines = [before, f"# Collective test starting: {collective}_perf", "# nThread 1 nGpus 1 minBytes 8"]
    lines += [
        f"#  Rank {r:2} Group  0 Pid {900 + r} on host{r // 8} device  {r % 8} [0000:61:00] NVIDIA {gpu}"
        for r in range(8 * nodes)
    ]
    lines.append("#  size  count  type  redop  root  time  algbw  busbw #wrong  time  algbw  busbw #wrong")
    for size, time_us in times_us.items():
        cells = f"{time_us:.2f}  {size / time_us / 1e3:.2f}  {size / time_us / 550:.2f}  {wrong}"
        lines.append(f"  {size}  {size // 4}   float     sum      -1  {cells}  {cells}")
    return "\n".join([*lines, "# Avg bus bandwidth    : 50.0", ""])


def planted_times(keys, nodes):
    cluster = with_keys(rw.load_cluster(BASE), keys | {"nodes": nodes})
    results = rw.simulate_collective(rw.build_fabric(cluster), "all_reduce", SIZES).results
    return {result.size_bytes: result.time_us for result in results}


def calibrated(folder, *logs, base=BASE):
    (folder / "logs").mkdir(parents=True)
    for i, log in enumerate(logs):
        (folder / "logs" / f"{i}.log").write_text(log)
    return rw.calibrate(rw.load_cluster(base), folder / "out", paths=folder / "logs", workers=1)


def test_planted_constants_are_recovered_through_noise_and_a_slow_first_call(tmp_path):
    planted = {
        "node.nic_efficiency": 0.75,
        "node.scale_up.efficiency": 0.68,
        "library.launch_time": "16us",
        "fabric.link_latency": "3us",
    }
    random, logs = np.random.default_rng(0), []
    for nodes in (1, 4):
        times = {size: t * random.normal(1, 0.01) for size, t in planted_times(planted, nodes).items()}
        logs.append(nccl_log(times | {8: 3 * times[8]}, nodes))
    found = calibrated(tmp_path, *logs)
    assert found.best["keys"].keys() == planted.keys()
    cluster = rw.load_cluster(BASE, [f"@{found.files[0]}"])
    assert cluster.node.nic_efficiency == pytest.approx(0.75, rel=0.03)
    assert cluster.node.scale_up.efficiency == pytest.approx(0.68, rel=0.03)
    assert cluster.library.launch_time_s == pytest.approx(16e-6, rel=0.1)
    assert cluster.fabric.link_latency_s == pytest.approx(3e-6, rel=0.1)
    assert found.best["held_out_error"] < 0.02 < 0.15 < found.baseline["held_out_error"]
    # The overlay carries over to a collective that the fit never saw.
    truth = rw.build_fabric(with_keys(rw.load_cluster(BASE), planted))
    assert predict(rw.build_fabric(cluster), "all_gather").time_us == pytest.approx(
        predict(truth, "all_gather").time_us, rel=0.03
    )


def test_one_node_says_nothing_of_the_network_and_left_out_sizes_do_not_steer(tmp_path):
    times = planted_times({"node.scale_up.efficiency": 0.6, "node.nic_efficiency": 0.6}, 1)
    found = calibrated(tmp_path / "a", nccl_log(times, 1))
    assert found.best["keys"] == {"node.scale_up.efficiency": pytest.approx(0.6, abs=0.003)}
    held = {r["size_bytes"]: 1.2 * r["measured_us"] for r in found.best["results"] if r["held_out"]}
    again = calibrated(tmp_path / "b", nccl_log(times | held, 1))
    assert len(held) == 5
    assert again.best["keys"] == found.best["keys"]
    assert again.best["held_out_error"] == pytest.approx(1 - 1 / 1.2, abs=0.01)


def test_a_cluster_that_matches_is_left_alone(tmp_path):
    found = calibrated(tmp_path, nccl_log(planted_times({}, 1), 1))
    assert found.answer.startswith("Keep")
    assert found.gain is None
    assert rw.load_cluster(BASE, [f"@{found.files[0]}"]).node == rw.load_cluster(BASE).node


def write_bw(gbps):
    return (
        "                    RDMA_Write BW Test\n Mtu             : 1024[B]\n"
        " #bytes     #iterations    BW peak[Gb/sec]    BW average[Gb/sec]   MsgRate[Mpps]\n"
        f" 65536      5000             {gbps:.2f}            {gbps:.2f}               0.300000\n"
    )


def test_perftest_sets_the_nic_efficiency_at_its_own_mtu(tmp_path):
    found = calibrated(tmp_path, write_bw(160))
    assert found.best["keys"] == {"node.nic_efficiency": pytest.approx(160 / 200 * 1050 / 1024, abs=0.002)}
    assert any("not checked" in note for note in found.notes)


def test_a_broken_link_stops_at_the_bound_with_a_warning(tmp_path):
    found = calibrated(tmp_path, write_bw(20))
    assert found.best["keys"] == {"node.nic_efficiency": 0.5}
    assert "railwright doctor" in found.notes[0]


@pytest.mark.parametrize(
    ("log", "reason"),
    [
        (nccl_log({8: 30}, 1, gpu="H100"), "it ran on NVIDIA H100"),
        (nccl_log({8: 30}, 5), "no part of this cluster"),
        (nccl_log({8: 30}, 1, wrong=3), "wrong values"),
        (nccl_log({8: 30}, 1, before="export NCCL_ALGO=^Ring"), "is not one of"),
        (write_bw(390), "faster than the cluster's NICs"),
        ("", "empty"),
    ],
    ids=range(6),
)
def test_runs_that_cannot_be_used_are_refused_with_the_reason(tmp_path, log, reason):
    with pytest.raises(rw.InputError, match=reason):
        calibrated(tmp_path, log)


@pytest.mark.parametrize("node", ["dgx-h100", "atlas-800t-a2", "cpu-hpc"])
def test_every_library_follows_the_new_keys(node):
    node = {"preset": node, "gpus": 1, "nics": 1, "nic_speed": "10G"}
    usual, slow = (predict(fabric_of(2, node | keys)) for keys in ({}, {"nic_efficiency": 0.5}))
    assert slow.time_us == pytest.approx(2 * usual.time_us, rel=0.1)
    early, late = (predict(fabric_of(2, node, library={"launch_time": t}), size=8) for t in (0, "7us"))
    assert late.time_us - early.time_us == pytest.approx(7)


def test_the_command_lowers_the_error_on_a_real_log(tmp_path, shared):
    (tmp_path / "c.yaml").write_text("nodes: 2\nnode: dgx-a100\n")
    logs = [next((shared / "samples/nccl-tests").glob(f"*{word}*")) for word in ("old*allreduce", "l40s")]
    found = run_json("calibrate", "c.yaml", *logs, "--workers", 1, cwd=tmp_path)
    assert found["best"]["held_out_error"] < found["baseline"]["held_out_error"]
    assert any("L40S" in note for note in found["notes"])
    missing = run("calibrate", "c.yaml", "nowhere", cwd=tmp_path)
    assert missing.returncode == 2
    assert "no such file" in missing.stderr
