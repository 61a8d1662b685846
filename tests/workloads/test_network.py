"""The network slows the jobs that it should, and leaves the others alone."""

import pytest

import railwright as rw
from benchmarks import training_accuracy, training_runs
from tests.workloads.jobs import EVEN, GPT, sent, train

MOE = GPT | {"experts": 128, "top_k": 8, "ffn": 1024}
TOR = {"topology": "tor", "switch": {"ports": 80}, "leaf_ports": {"down": 32, "up": 32}}
"""Four nodes under each leaf."""
FOUR_TO_ONE = TOR | {"leaf_ports": {"down": 32, "up": 8}}

ACROSS_LEAVES = {"model": MOE, "parallel": {"ep": 128}, "micro_batch": 4}
UNDER_A_LEAF = {"model": MOE, "parallel": {"ep": 32}, "micro_batch": 4, "global_batch": 128 * 4 * 32}
FSDP = {"model": "llama3-70b", "sharding": "fsdp", "software": "pytorch-fsdp", "parallel": {"tp": 8}}
DENSE = {"parallel": {"tp": 8, "pp": 2}, "global_batch": 1024, "micro_batch": 4}


def slowdown(job, fabric=TOR, faults=None, baseline=TOR, **changes):
    return train(fabric=fabric, faults=faults, **job | changes).step_s / train(fabric=baseline, **job).step_s


def test_oversubscription():
    assert slowdown(ACROSS_LEAVES, FOUR_TO_ONE) > 2
    assert slowdown(UNDER_A_LEAF, FOUR_TO_ONE) < 1.03
    assert slowdown(DENSE, FOUR_TO_ONE) < 1.03
    assert slowdown(ACROSS_LEAVES | {"nodes": 4, "parallel": {"ep": 32}}, FOUR_TO_ONE) == 1
    hurt = train(fabric=FOUR_TO_ONE, **ACROSS_LEAVES)
    assert (hurt.hottest_links[0].tier, hurt.hottest_links[0].mostly) == ("leaf-spine", "expert")
    assert "oversubscribed 4:1" in next(row for row in hurt.communication if row.kind == "expert").bottleneck


def test_a_lost_plane():
    planes, lost = {"planes": 2}, [{"down": f"plane1-leaf{i}"} for i in range(8)]
    assert slowdown(ACROSS_LEAVES, planes, lost, planes) > 1.4
    assert slowdown(FSDP, planes, lost, planes) > 1.4
    assert slowdown(DENSE, planes, lost, planes) < 1.02
    assert slowdown(FSDP | {"nodes": 1}, planes, lost, planes) == 1


@pytest.mark.parametrize("seed", range(3))
def test_scattered_placement(seed):
    scattered = {"placement": "scattered", "seed": seed}
    assert slowdown(UNDER_A_LEAF, FOUR_TO_ONE, baseline=FOUR_TO_ONE, **scattered) > 1.8
    assert slowdown(UNDER_A_LEAF, **scattered) == pytest.approx(1, abs=0.005)
    assert slowdown(DENSE | {"global_batch": 16384}, FOUR_TO_ONE, baseline=FOUR_TO_ONE, **scattered) < 1.01


def test_a_list_of_nodes_places_the_job():
    job = ACROSS_LEAVES | {"parallel": {"ep": 64}}
    by_leaf = train(fabric=FOUR_TO_ONE, placement=[4, 5, 6, 7, 12, 13, 14, 15], **job)
    assert by_leaf.ranks == 64
    assert by_leaf.step_s == pytest.approx(train(fabric=FOUR_TO_ONE, placement=list(range(8)), **job).step_s)
    # Two nodes have a leaf's uplinks to themselves.
    assert (
        train(fabric=FOUR_TO_ONE, placement=[0, 1, 4, 5, 8, 9, 12, 13], **job).step_s < 0.9 * by_leaf.step_s
    )


def test_a_slow_nic_slows_only_the_job_that_has_it():
    faults, job = [{"degraded": "node3/nic0", "to": "25%"}], FSDP | {"placement": list(range(8))}
    assert slowdown(job, faults=faults) > 2
    assert slowdown(job | {"placement": list(range(8, 16))}, faults=faults) == 1


def test_gradients_and_all_to_all_contend_only_where_they_share_links():
    def of(ep, turns):
        job = {
            "model": MOE,
            "parallel": {"ep": ep},
            "global_batch": 128,
            "sharding": "none",
            "gradients": {"precision": "fp32"},
            "profile": {"layer_forward": "500us"},
        }
        return train(overlap={"all_to_all": turns}, **job)

    shared, waiting = of(32, "at-once"), of(32, "staggered")
    assert shared.exposed_s["expert"] > 1.03 * waiting.exposed_s["expert"]
    assert shared.exposed_s["data"] < waiting.exposed_s["data"]
    assert of(8, "at-once").step_s < of(8, "staggered").step_s


def test_overlap_hides_communication_and_kernels_take_cores():
    def of(**overlap):
        return train(**FSDP | {"micro_batch": 16}, overlap=overlap)

    serial, kernels, zero_copy = of(data=False), of(cores=32), of(transfer="zero-copy")
    assert serial.exposed_s["data"] == pytest.approx(
        sum(row.total_s for row in serial.communication if row.kind == "data")
    )
    assert kernels.exposed_s["data"] < 0.3 * serial.exposed_s["data"]
    assert zero_copy.spent_s["cores"] == 0 < of(cores=8).spent_s["cores"] < kernels.spent_s["cores"]
    assert zero_copy.step_s < kernels.step_s < serial.step_s


def test_tiny_buckets_pay_latency_and_one_bucket_cannot_overlap():
    def exposed_s(bucket):
        return train(global_batch=512, micro_batch=4, gradients={"bucket": bucket}).exposed_s["data"]

    assert exposed_s("256MB") < min(exposed_s("1MB"), exposed_s("1TB")) / 2


def test_a_busy_expert():
    even, uneven = train(**ACROSS_LEAVES), train(**ACROSS_LEAVES, expert_load=2)
    assert uneven.exposed_s["expert"] / even.exposed_s["expert"] == pytest.approx(2, rel=0.1)
    assert uneven.spent_s["compute"] > even.spent_s["compute"]
    assert uneven.memory_gib > even.memory_gib


def test_stragglers():
    job = {"profile": EVEN, "global_batch": 512, "parallel": {"pp": 2}}
    even, late = train(**job), train(**job, stragglers=[{"rank": 127, "slowdown": 1.5}])
    assert late.step_s - even.step_s == pytest.approx(late.spent_s["stragglers"])
    assert late.spent_s["stragglers"] == pytest.approx(0.5 * even.spent_s["compute"], rel=0.01)
    assert train(**job, stragglers=[{"node": 15, "slowdown": 1.5}]).step_s == pytest.approx(late.step_s)
    # The slowest of more ranks is slower.
    small, large = (train(n, jitter="5%", profile=EVEN).spent_s["stragglers"] for n in (1, 128))
    assert 0 < small < large


def test_a_power_cap_slows_compute_and_nothing_else():
    full, capped = train(**DENSE), train(**DENSE, power_cap="400W")
    assert 1.15 < capped.spent_s["compute"] / full.spent_s["compute"] < 700 / 400
    assert capped.communication == full.communication
    assert train(**DENSE, power_cap="900W").step_s == full.step_s


SITES = {"sites": {"count": 4, "links": 1, "speed": "100Gbps", "latency": "1ms"}}


def across(**sync):
    return train(fabric=SITES, global_batch=512, profile=EVEN, sync=sync)


def test_sites_exchange_each_gradient_once():
    results = across()
    assert sent(results, "sync") == pytest.approx({"all_reduce": 2 * results.parameters / 32}, rel=1e-6)
    # A ring of four puts 3/2 of the gradients on each of its links; two trees put on at least the whole.
    link = results.hottest_links[0]
    assert link.tier == "site-site"
    assert 0.99 < link.busy * results.step_s / (2 * results.parameters / 12.5e9) < 2.01


def test_one_ring_through_distant_sites_runs_dry():
    fabric = {"sites": {"count": 4, "latency": "10ms"}}
    flat, hierarchical = (
        train(fabric=fabric, gradients={"bucket": "1TB"}, sync={"method": method})
        for method in ("flat", "hierarchical")
    )
    assert flat.exposed_comm_s > 1.5 * hierarchical.exposed_comm_s


def test_local_steps_compression_and_staleness():
    alone_s = train(4, global_batch=128, profile=EVEN).step_s
    every_ten = across(local_steps=10)
    (sync_s,) = (row.time_us / 1e6 for row in every_ten.communication if row.kind == "sync")
    assert every_ten.step_s == pytest.approx(alone_s + sync_s / 10)
    assert across(local_steps=10, compression=4).exposed_s["sync"] == pytest.approx(sync_s / 40, rel=0.3)
    assert across(local_steps=10, staleness=1).step_s == pytest.approx(alone_s)
    assert any("convergence" in line for line in every_ten.assumptions)
    # However stale the steps may be, the links must keep up.
    thin = {"sites": SITES["sites"] | {"speed": "1Gbps"}}
    stale = train(fabric=thin, global_batch=512, profile=EVEN, sync={"staleness": 1000})
    assert stale.step_s == pytest.approx(max(row.time_us for row in stale.communication) / 1e6)


def test_a_pipeline_across_sites_sends_only_activations():
    results = train(fabric=SITES, parallel={"pp": 4}, sync={"method": "pipeline"})
    assert sent(results, "sync") == {}
    assert next(link for link in results.hottest_links if link.tier == "site-site").mostly == "pipeline"


def test_pods_synchronise_like_sites():
    fabric = {"pod_nodes": 8, "switch": {"ports": 16}, "oversubscription": [1, 7]}
    results = train(fabric=fabric, sync={"between": "pods", "local_steps": 4})
    assert [(row.group_ranks, row.calls) for row in results.communication if row.kind == "sync"] == [
        (2, 0.25)
    ]


@pytest.mark.parametrize(
    ("bridge", "copies"), [({}, 1 / 4), ({"via": "parameter-server", "servers": 2}, 2 / 2)]
)
def test_vendors_meet_over_a_bridge(tmp_path, bridge, copies):
    partner = tmp_path / "ascend.yaml"
    partner.write_text(
        f"nodes: 8\nnode: atlas-800t-a2\njob: {{model: {GPT}, seq_len: 2048, global_batch: 512}}"
    )
    sync = {"partners": str(partner), "bridge": bridge | {"hosts": 4, "speed": "10GB/s"}}
    results, alone = train(8, global_batch=512, sync=sync), train(8, global_batch=512)
    ours, theirs = results.sub_clusters
    assert ours.step_s == pytest.approx(alone.step_s)
    assert results.exposed_s["sync"] == pytest.approx(copies * 2 * results.parameters / 10e9, rel=0.05)
    assert results.step_s == pytest.approx(theirs.step_s + results.exposed_s["sync"])
    assert ours.balanced_batch > 512 > theirs.balanced_batch
    assert results.tokens_per_s == pytest.approx(1024 * 2048 / results.step_s)
    assert any("No measurement backs the model of HCCL" in line for line in results.assumptions)
    with pytest.raises(rw.InputError, match="same model"):
        train(8, model="llama3-8b", sync=sync)


def test_published_runs(shared):
    runs = training_runs.read_runs(shared / "measurements" / "training.csv")
    times_s = {run.name: rw.simulate_training(run.fabric).step_s for run in runs}
    errors = [abs(training_accuracy.errors(runs, times_s)[source]).mean() for source in training_runs.SCORED]
    assert sum(errors) / len(errors) <= 0.08
    assert max(errors) <= 0.15
    assert sum(training_accuracy.rank_correlations(runs, times_s).values()) / 3 >= 0.7
