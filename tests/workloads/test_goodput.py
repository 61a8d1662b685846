import math

import pytest

import railwright as rw
from tests.helpers import EXAMPLES
from tests.workloads.jobs import built

NEVER = dict.fromkeys(["gpu_mtbf", "host_mtbf", "link_mtbf", "switch_mtbf"], "100000y")
HOUR_S = 3600


def goodput(size=16, *, fabric=None, job=None, storage=None, seed=0, **reliability):
    return rw.simulate_goodput(
        built(size, fabric=fabric, job=job, storage=storage, reliability=reliability), seed=seed
    )


def blocking(seconds):
    return {"checkpoint": {"mode": "blocking", "size": 1, "setup": f"{seconds}s"}}


@pytest.mark.parametrize(("cost_s", "mtbf_s"), [(30, 6 * HOUR_S), (120, HOUR_S)])
def test_young_and_daly(cost_s, mtbf_s):
    reliability = NEVER | {
        "host_mtbf": f"{mtbf_s}s",
        "duration": f"{14_000 * mtbf_s}s",
        "local_checkpoints": False,
    }
    found = goodput(
        1, storage=blocking(cost_s), repair=0, detection=0, restart="60s", spares=0, **reliability
    )
    assert found.mtbf_s == pytest.approx(mtbf_s, rel=1e-3)
    assert found.checkpoints["best"].interval_s == pytest.approx(
        math.sqrt(2 * cost_s * mtbf_s) - cost_s, rel=0.15
    )
    assert found.checkpoints["young_daly"].goodput == pytest.approx(found.goodput, abs=0.001)
    for outcome in found.checkpoints.values():
        # Daly's expected time for one interval, with failures during checkpoints and restarts too.
        expected_s = mtbf_s * math.exp(60 / mtbf_s) * math.expm1((outcome.interval_s + cost_s) / mtbf_s)
        assert outcome.goodput == pytest.approx(outcome.interval_s / expected_s, rel=0.01)


def test_the_default_rates_give_what_llama_3_met():
    job = {"parallel": {"tp": 8}}
    found = goodput(2048, job=job, duration="54d")
    assert found.failures["GPU"] == pytest.approx(268, rel=0.1)
    # Its 35 network failures were not used to set the rates.
    assert (
        35 / 2 < sum(count for part, count in found.failures.items() if part not in ("GPU", "host")) < 35 * 2
    )
    assert found.goodput > 0.9


def test_ways_of_recovering():
    found = goodput(64, job={"parallel": {"shard_group": 8}}, storage=blocking(30), gpu_mtbf="60d")
    by_name = {outcome.recovery: outcome for outcome in found.recoveries}
    restart, spares, shrink, drop = (
        by_name[name] for name in ("restart", "spares", "shrink", "drop-replica")
    )
    assert restart.goodput < 0.4 < spares.goodput < drop.goodput
    assert shrink.goodput < drop.goodput
    # Without spares the job runs only while no node is under repair.
    mean_out = 4 * HOUR_S / found.mtbf_s
    assert restart.lost["repair"] + restart.lost["detection"] == pytest.approx(
        1 - math.exp(-mean_out), abs=0.02
    )
    assert drop.lost["degraded"] == pytest.approx(mean_out / 64, rel=0.15)
    assert drop.lost["rollback"] < 1e-3
    for count in (spares.spares - 3, spares.spares + 4):
        assert goodput(64, storage=blocking(30), gpu_mtbf="60d", spares=count).goodput < spares.goodput


def test_dropping_a_replica_needs_another_copy_of_its_state():
    assert [outcome.recovery for outcome in goodput().recoveries] == ["restart", "spares", "shrink"]
    with pytest.raises(rw.InputError, match="shard_group"):
        goodput(recovery="drop-replica")


def test_slow_detection_costs_its_length_for_every_failure():
    fast, slow = (goodput(64, detection=time, spares=4) for time in ("1min", "31min"))
    assert (fast.goodput - slow.goodput) * 68 / 64 == pytest.approx(1800 / fast.mtbf_s, rel=0.1)


def test_local_checkpoints_help_when_the_servers_are_slow_and_they_survive():
    def gain(loss):
        storage = {"parallel": {"write": "100MB/s", "read": "100MB/s"}}
        found = goodput(64, storage=storage, gpu_mtbf="60d", local_loss=loss).checkpoints
        return found["two_levels"].goodput - found["best"].goodput

    assert gain(0) > gain("50%") > 0.01
    assert gain(1) == pytest.approx(0, abs=0.005)


def test_blast_radius():
    job = {"model": "llama3-70b", "sharding": "fsdp", "parallel": {"tp": 8}}
    found = goodput(64, job=job)
    one, two = ({blast.part: blast for blast in each.blasts} for each in found.planes)
    assert (
        one["leaf switch"].gpus_cut_off,
        one["leaf switch"].nodes_cut_off,
        one["leaf switch"].slowdown,
    ) == (32, 32, None)
    assert one["NIC link"].slowdown is None
    assert (two["leaf switch"].gpus_behind, two["leaf switch"].gpus_cut_off) == (64, 0)
    assert 0.5 < two["leaf switch"].slowdown < 1
    assert (one["spine switch"].gpus_behind, one["spine switch"].gpus_cut_off) == (512, 0)
    assert found.planes[0].network_stops > found.planes[1].network_stops == 0
    assert found.switches["leaf3"] == (32, 32)
    assert len(found.switches) == 16 + 8
    under_one_leaf = goodput(64, fabric={"topology": "tor"}, job={"nodes": 2})
    assert under_one_leaf.switches["leaf0"] == (16, 16)
    assert "leaf1" not in under_one_leaf.switches


def test_a_cable_list_has_a_blast_radius_too():
    cluster = rw.load_cluster(EXAMPLES / "torus.yaml", ["job.model=llama3-8b"])
    found = rw.simulate_goodput(rw.build_fabric(cluster))
    assert sum(cut_off for _, cut_off in found.switches.values()) == cluster.ranks
    assert len(found.planes) == 1


def test_seeds():
    assert goodput(seed=1) == goodput(seed=1) != goodput(seed=2)


def test_too_many_failures_are_refused_at_once():
    with pytest.raises(rw.InputError, match="An MTBF is that of one part"):
        goodput(gpu_mtbf="1s")


def test_a_second_plane_does_no_harm_to_a_job_that_a_slow_link_would_hold_up():
    job = {"model": "llama3-70b", "sharding": "fsdp", "parallel": {"tp": 8}}
    one, two = goodput(64, job=job, link_mtbf="2y").planes
    assert two.goodput > one.goodput - 0.02


def test_a_leaf_that_holds_a_stage_of_every_copy_forces_a_rollback():
    def rolled_back(order):
        job = {"parallel": {"tp": 8, "pp": 4, "shard_group": 8, "order": order}}
        found = goodput(128, job=job, recovery="drop-replica", **NEVER | {"switch_mtbf": "100d"})
        return found.checkpoints["file"].lost["rollback"]

    assert rolled_back("tp-cp-dp-pp") > 0.002 > 10 * rolled_back("tp-cp-pp-dp")


def test_spares_cover_a_leaf_when_that_pays():
    def of(**spares):
        return goodput(128, fabric={"topology": "tor"}, switch_mtbf="100d", **spares)

    assert of().goodput > max(of(spares=count).goodput for count in (1, 2, 16))
