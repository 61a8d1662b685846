"""Inference, storage and start-up."""

import pytest

import railwright as rw
from tests.helpers import fabric_of, predict
from tests.workloads.jobs import GPT, built

TOR = {"topology": "tor", "switch": {"ports": 80}, "leaf_ports": {"down": 32, "up": 32}}
FOUR_TO_ONE = TOR | {"leaf_ports": {"down": 32, "up": 8}}
NIC_BYTES_PER_S = 50e9 * 4096 / (4096 + 82)
FSDP = {"model": "llama3-70b", "sharding": "fsdp", "parallel": {"tp": 8}}


def serve(size=16, node="dgx-h100", fabric=None, **inference):
    return rw.simulate_inference(
        built(size, node, fabric=fabric, inference={"model": "llama3-70b"} | inference)
    )


def test_a_token_waits_for_two_all_reduces_in_each_layer():
    found = serve(batch=16, decode_compute="10ms", prefill_compute="100ms")
    each_s = predict(fabric_of(1), "all_reduce", 16 * 8192 * 2).time_us / 1e6
    assert found.per_token_network_s == pytest.approx(2 * 80 * each_s)
    assert found.per_token_s == pytest.approx(0.01 + found.per_token_network_s)
    assert serve(batch=16, tp=16).per_token_network_s > 1.5 * found.per_token_network_s


def test_the_kv_cache():
    whole = serve(prompt_tokens=32768, kv_transfer="whole")
    assert whole.kv_cache_bytes == 32768 * 80 * 2 * 8 * 128 * 2
    assert whole.kv_transfer_s == pytest.approx(whole.kv_cache_bytes / 8 / NIC_BYTES_PER_S, rel=0.15)
    assert whole.first_token_parts_s["kv_cache"] == whole.kv_transfer_s
    layerwise = serve(prompt_tokens=32768)
    assert layerwise.first_token_parts_s["kv_cache"] == pytest.approx(layerwise.kv_transfer_s / 80, rel=0.3)
    assert serve(prefill_nodes=0).kv_transfer_s == 0
    thin = serve(fabric=FOUR_TO_ONE, prompt_tokens=32768, kv_transfer="whole")
    assert thin.kv_transfer_s == pytest.approx(4 * whole.kv_transfer_s, rel=0.05)
    assert thin.per_token_s == whole.per_token_s


def test_experts_in_one_domain_answer_sooner():
    service = {"model": "deepseek-v3", "ep": 64, "precision": "fp8", "prefill_nodes": 0}
    racked, networked = serve(16, "gb200-nvl72", **service), serve(8, "dgx-b200", **service)
    assert networked.per_token_parts_s["expert"] > 3 * racked.per_token_parts_s["expert"]
    sizes = {row.kind: (row.calls, row.size_bytes) for row in racked.transfers if row.phase == "decode"}
    assert sizes == {"dispatch": (58, 32 * 8 * 7168), "combine": (58, 32 * 8 * 7168 * 2)}


@pytest.mark.parametrize(
    ("keys", "words"),
    [({"tp": 6}, "fit: 8 or 4"), ({"ep": 2}, "0 experts"), ({"prefill_nodes": 16}, "up to 15")],
)
def test_bad_services(keys, words):
    with pytest.raises(rw.InputError, match=words):
        serve(**keys)


def store(job=FSDP, fabric=None, **storage):
    return rw.simulate_storage(built(fabric=fabric, job=job, storage=storage))


def test_each_tier_has_its_limit():
    found = store(parallel={"write": "100GB/s", "read": "1TB/s"}, checkpoint={"size": "1TB"})
    assert [(t.write_s, t.write_limit, t.read_s, t.read_limit) for t in found.tiers] == [
        (pytest.approx(1000 / 16 / 12), "drives", pytest.approx(1000 / 16 / 24), "drives"),
        (pytest.approx(10), "servers", pytest.approx(1000 / 16 / 20), "clients"),
        (pytest.approx(1000 / 16 / 2), "clients", pytest.approx(1000 / 16 / 2), "clients"),
    ]
    thin = store(node_speed="100Gbps", oversubscription=2, checkpoint={"size": "1TB"}).tiers[1]
    assert (thin.write_s, thin.write_limit) == (pytest.approx(1000 / 16 / 6.25), "network")
    assert store().checkpoint_bytes == pytest.approx(14 * 70.6e9, rel=0.001)


def test_modes():
    found = store(checkpoint={"size": "1TB", "setup": 0, "every": "100s", "changed": "10%", "waves": 4})
    blocking, asynchronous, staggered, incremental = found.modes
    assert (blocking.stall_s, blocking.overhead) == pytest.approx((4, 4 / 104))
    assert asynchronous.stall_s == pytest.approx(1e12 / 128 / 57.6e9, rel=0.01)
    assert asynchronous.durable_s == pytest.approx(asynchronous.stall_s + 4)
    assert staggered.durable_s == pytest.approx(asynchronous.stall_s + 1000 / 4 / 20)
    assert incremental.durable_s == pytest.approx(asynchronous.stall_s + 0.4)
    assert incremental.restore_s > asynchronous.restore_s
    # A writer that cannot keep up holds training back.
    assert store(checkpoint={"size": "1TB", "setup": 0, "every": "1s"}).checkpoint.overhead > 0.75


@pytest.mark.parametrize("mode", ["blocking", "asynchronous", "incremental"])
def test_the_needed_bandwidth_just_meets_the_deadline(mode):
    checkpoint = {"mode": mode, "deadline": "20s"}
    needed = store(checkpoint=checkpoint).needed_bytes_per_s
    for share, meets in ((1.001, True), (0.999, False)):
        assert (
            store(checkpoint=checkpoint, parallel={"write": f"{needed * share}B/s"}).checkpoint.meets_deadline
            == meets
        )
    assert store(checkpoint={"deadline": "1ms"}).needed_bytes_per_s is None


def test_a_shared_fabric_slows_the_jobs_that_need_it():
    fast = {"write": "10TB/s", "client": "100GB/s"}
    _, asynchronous, staggered, _ = store(network="shared", parallel=fast).modes
    # A quarter of each NIC is taken, and this job waits for its NICs.
    assert 0.2 < asynchronous.slowdown < 1 / 3
    assert store(parallel=fast).checkpoint.slowdown == 0
    assert (
        store(
            {"parallel": {"tp": 8}, "global_batch": 4096}, network="shared", parallel=fast
        ).checkpoint.slowdown
        < 0.002
    )
    thin = store(fabric=FOUR_TO_ONE, network="shared", parallel=fast | {"client": "1TB/s"})
    assert thin.modes[1].durable_s - thin.modes[1].stall_s == pytest.approx(2 * thin.tiers[1].write_s)
    assert thin.tiers[1].write_limit == "network"
    assert thin.tiers[1].write_s == pytest.approx(thin.checkpoint_bytes / (4 * 8 * NIC_BYTES_PER_S))
    _, asynchronous, staggered, _ = store(fabric=FOUR_TO_ONE, network="shared", parallel=fast).modes
    assert staggered.slowdown < asynchronous.slowdown
    assert staggered.durable_s > asynchronous.durable_s


def test_data_loading():
    job = FSDP | {"global_batch": 64}
    step_s = rw.simulate_training(built(job=job)).step_s
    starved = store(job, data={"tier": "object", "sample": "10GB"}).data
    assert (starved.needed_bytes_per_s, starved.limit) == (pytest.approx(640e9 / step_s), "clients")
    assert (1 + starved.slowdown) * step_s == pytest.approx(640 / 32)
    assert store(
        job, data={"tier": "object", "sample": "10GB", "cached": "90%"}
    ).data.available_bytes_per_s == pytest.approx(320e9)
    assert store(job).data.slowdown == 0
    sharing = store(job, network="shared", data={"sample": "10GB"}).data
    assert sharing.slowdown == pytest.approx(sharing.needed_bytes_per_s / (128 * NIC_BYTES_PER_S), rel=0.25)


def start(size=16, job=FSDP, fabric=None, **startup):
    return rw.simulate_startup(built(size, fabric=fabric, job=job, startup=startup))


def test_queue_pairs():
    eager, hierarchical, lazy = start(2048, fabric={"queue_pairs": 8}).connections
    assert (eager.queue_pairs_per_nic, eager.within_limit) == (2 * 8 * (16384 - 8), False)
    assert (hierarchical.queue_pairs_per_nic, hierarchical.within_limit) == (2 * 8 * 2047, True)
    assert hierarchical.rendezvous_s < lazy.rendezvous_s
    assert lazy.queue_pairs_per_nic < 1024
    # An all-to-all over four nodes, along the rails: three peers, two ways, and eight channels.
    experts = {"model": GPT | {"experts": 32, "top_k": 2}, "parallel": {"ep": 32}}
    assert start(4, experts).chosen.queue_pairs_per_nic - start(4, {}).chosen.queue_pairs_per_nic == 3 * 2 * 8
    assert start(1).chosen.queue_pairs_per_nic == 0


def test_pages_and_heartbeats():
    found = start(
        registered="8GiB",
        page="4KiB",
        page_pin="1us",
        heartbeat_every="100ms",
        queue_pair_setup=0,
        store_request=0,
    )
    assert found.startup_s == pytest.approx(2**21 * 1e-6)
    assert [(page.pages_per_nic, page.fits_cache) for page in found.registrations] == [
        (2**21, False),
        (4096, True),
        (8, True),
    ]
    assert [each.per_s for each in found.heartbeats] == [1280, 160, 40]


def test_a_fallback_to_tcp():
    found = start()
    kernel, io_uring, dpdk, rdma = (stack.slowdown for stack in found.stacks)
    assert found.tcp_fallback_slowdown == kernel > io_uring > dpdk > rdma == 0
    # The job is bound by its NICs, which two cores drive at 6 of their 50 GB/s.
    assert 1 + kernel == pytest.approx(50 / 6, rel=0.25)
    assert start(kernel_tcp={"core_speed": "6GB/s"}).tcp_fallback_slowdown < 0.6 * kernel
    assert start(1).tcp_fallback_slowdown == 0


def test_caches_stay_in_their_site_and_pieces_are_never_slower():
    sites = {"sites": {"count": 2, "latency": "2ms"}}
    assert serve(fabric=sites).first_token_s == pytest.approx(serve().first_token_s, rel=0.01)
    far = {"fabric": sites, "placement": [0, 15], "prefill_nodes": 1}
    assert (
        serve().first_token_s + 0.002
        < serve(**far).first_token_s
        < serve(**far, kv_transfer="whole").first_token_s
    )


def test_a_busy_expert_computes_for_longer():
    even, uneven = (
        serve(model="deepseek-v3", ep=32, expert_load=load).first_token_parts_s for load in (1, 4)
    )
    assert uneven["compute"] > 2 * even["compute"]
