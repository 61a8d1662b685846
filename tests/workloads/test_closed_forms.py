import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from railwright.workloads.training.pipeline import order_passes, start_times
from tests.workloads.jobs import EVEN, GPT, sent, train

L, H, A, V, S = 16, 4096, 32, 51200, 2048
LAYER_PARAMETERS = 12 * H * H + 2 * H


@pytest.mark.parametrize(
    ("model", "count", "tolerance"),
    [
        # As PyTorch counts them in the models of Hugging Face transformers 5.27.
        ("llama3-8b", 8_030_261_248, 0),
        ("mixtral-8x7b", 46_702_792_704, 0),
        ("deepseek-v3", 671_026_404_352, 1e-6),
        # As their makers round them.
        ("gpt3-175b", 175e9, 0.005),
        ("llama3-70b", 70.6e9, 0.001),
        ("llama3-405b", 405e9, 0.005),
        ("mixtral-8x22b", 141e9, 0.005),
        ("qwen3-32b", 32.8e9, 0.005),
        ("qwen3-30b-a3b", 30.5e9, 0.005),
        ("qwen3-235b-a22b", 235e9, 0.005),
    ],
)
def test_parameters(model, count, tolerance):
    assert train(1, model=model).parameters == pytest.approx(count, rel=tolerance, abs=0)


@pytest.mark.parametrize(
    ("model", "count"), [("deepseek-v3", 37e9), ("qwen3-235b-a22b", 22e9), ("mixtral-8x7b", 12.9e9)]
)
def test_active_parameters(model, count):
    assert train(1, model=model).active_parameters == pytest.approx(count, rel=0.02)


def test_flops_are_those_of_the_megatron_paper():
    results = train(2, global_batch=64, recompute="full")
    flops = 72 * 64 * S * L * H**2 * (1 + S / (6 * H) + V / (12 * L * H))
    assert results.tflops_per_gpu * 1e12 * 16 * results.step_s == pytest.approx(flops)
    assert results.mfu == pytest.approx(results.tflops_per_gpu / 989)


@pytest.mark.parametrize(
    ("recompute", "sequence", "per_layer"),
    [
        ("none", False, 10 + 24 / 8 + 5 * A * S / (H * 8)),
        ("none", True, 34 / 8 + 5 * A * S / (H * 8)),
        ("selective", False, 10 + 24 / 8),
        ("selective", True, 34 / 8),
        ("full", False, 2),
    ],
)
def test_activations_are_those_of_korthikanti(recompute, sequence, per_layer):
    def activation_bytes(layers):
        job = {"software": "megatron-lm", "recompute": recompute, "parallel": {"tp": 8, "sequence": sequence}}
        return (
            train(1, model=GPT | {"layers": layers}, micro_batch=2, **job).memory_parts_gib["activations"]
            * 2**30
        )

    assert activation_bytes(L + 1) - activation_bytes(L) == pytest.approx(S * 2 * H * per_layer)


@pytest.mark.parametrize(
    ("sharding", "bytes_each"),
    [("none", 16), ("zero1", 4 + 12 / 64), ("zero2", 2 + 14 / 64), ("fsdp", 16 / 64)],
)
def test_state_is_that_of_the_zero_paper(sharding, bytes_each):
    def state_bytes(layers):
        parts = train(8, model=GPT | {"layers": layers}, sharding=sharding).memory_parts_gib
        return (parts["weights"] + parts["gradients"] + parts["optimizer"]) * 2**30

    assert state_bytes(L + 1) - state_bytes(L) == pytest.approx(LAYER_PARAMETERS * bytes_each)


def test_tensor_bytes():
    def of(**job):
        return sent(train(1, global_batch=6, micro_batch=2, software="megatron-lm", **job), "tensor")

    size = 2 * S * H * 2
    assert of(parallel={"tp": 8}) == {"all_reduce": 3 * (4 * L + 2) * size}
    assert of(parallel={"tp": 8}, recompute="full") == {"all_reduce": 3 * (6 * L + 2) * size}
    split = of(parallel={"tp": 8, "sequence": True})
    assert split == {"reduce_scatter": 3 * (4 * L + 2) * size, "all_gather": 3 * (6 * L + 3) * size}


def test_data_bytes():
    def of(sharding, **job):
        results = train(4, global_batch=96, sharding=sharding, **job)
        return {name: total / (2 * results.parameters) for name, total in sent(results, "data").items()}

    assert of("none") == pytest.approx({"all_reduce": 1})
    assert of("none", gradients={"precision": "fp32"}) == pytest.approx({"all_reduce": 2})
    assert of("zero1") == pytest.approx({"all_gather": 1, "reduce_scatter": 1})
    assert of("zero2") == pytest.approx({"all_gather": 1, "reduce_scatter": 3})
    # The embedding's gradient needs no weights.
    embedding = V * H / (L * LAYER_PARAMETERS + V * H + H)
    assert of("fsdp") == pytest.approx({"all_gather": 3 * (2 - embedding), "reduce_scatter": 3})
    assert of("zero1", parallel={"shard_group": 8}) == pytest.approx(
        {"all_gather": 1, "reduce_scatter": 1, "all_reduce": 1 / 8}
    )


def test_context_pipeline_and_expert_bytes():
    model = GPT | {"kv_heads": 8, "experts": 16, "top_k": 2}
    parallel = {"tp": 2, "cp": 2, "pp": 2, "ep": 8, "virtual_stages": 2}
    results = train(2, model=model, global_batch=8, parallel=parallel)
    passes, keys_and_values, stream = 4 * L / 2, S * 2 * (8 / 2) * 128 * 2, S / 2 / 2 * H * 2
    assert sent(results, "context") == {
        "all_gather": 2 * passes * keys_and_values,
        "reduce_scatter": passes * keys_and_values,
    }
    assert sent(results, "expert") == {"all_to_all": 4 * passes * 2 * stream}
    assert sent(results, "pipeline") == {"send_recv": 2 * 4 * 2 * stream}


def test_a_ring_keeps_a_nic_busy_for_its_bytes():
    results = train(16, parallel={"tp": 8}, gradients={"bucket": "1TB"}, software="megatron-lm")
    on_each_rank = (L * 12 * H * H + V * H) / 8 + (2 * L + 1) * H
    nic = next(link for link in results.hottest_links if link.tier == "NIC")
    assert nic.busy * results.step_s == pytest.approx(2 * 15 / 16 * 2 * on_each_rank / 50e9, rel=1e-5)
    assert nic.mostly == "data"


@pytest.mark.parametrize("schedule", ["1f1b", "gpipe"])
@pytest.mark.parametrize(
    ("p", "v", "m"), [(2, 1, 1), (4, 1, 8), (16, 1, 32), (8, 1, 3), (4, 2, 8), (4, 4, 4), (2, 8, 6)]
)
def test_the_bubble(schedule, p, v, m):
    parallel = {"tp": 8, "pp": p, "virtual_stages": v, "schedule": schedule}
    results = train(p, global_batch=m, profile=EVEN, parallel=parallel, overlap={"transfer": "zero-copy"})
    assert results.bubble == pytest.approx((p - 1) / (v * m + p - 1), rel=0.01)
    assert results.spent_s["compute"] == pytest.approx(m * L / p * 0.03)
    assert sum(results.spent_s.values()) == pytest.approx(results.step_s)


def test_uneven_stages_move_at_the_pace_of_the_longest():
    results = train(
        4, "dgx-h100", global_batch=64, profile=EVEN, parallel={"pp": 4, "stage_layers": [3, 3, 3, 7]}
    )
    # Eight micro-batches through the last stage, and one through the rest.
    assert results.spent_s["compute"] + results.spent_s["bubble"] == pytest.approx(
        (8 * 7 + 9) * 0.03, rel=0.01
    )


def test_one_forward_one_backward_holds_fewer_activations():
    def held(schedule):
        job = {"global_batch": 256, "parallel": {"pp": 4, "schedule": schedule}, "model": GPT | {"vocab": 1}}
        return train(4, **job).memory_parts_gib["activations"]

    assert held("gpipe") / held("1f1b") == pytest.approx(32 / 4, rel=0.04)


@given(st.integers(1, 9), st.integers(1, 4), st.integers(1, 30), st.booleans(), st.integers(0, 99))
def test_every_pass_starts_as_soon_as_it_can(stages, virtual, micro_batches, gpipe, seed):
    order = order_passes(stages, virtual, micro_batches, gpipe=gpipe)
    duration, delay, earliest = np.random.default_rng(seed).random((3, *order.chunk.shape))
    start = start_times(order, duration, delay, earliest)
    keys = list(zip(order.backward.flat, order.chunk.flat, order.micro_batch.flat, strict=True))
    arrives = dict(zip(keys, (start + duration + delay).flat, strict=True))
    chunks = stages * virtual
    assert len(arrives) == 2 * chunks * micro_batches
    free = np.pad((start + duration)[:, :-1], ((0, 0), (1, 0)))
    for i, (backward, chunk, micro) in enumerate(keys):
        before = (0, chunk - 1) if not backward else (1, chunk + 1) if chunk < chunks - 1 else (0, chunk)
        assert start.flat[i] == pytest.approx(
            max(free.flat[i], earliest.flat[i], arrives.get((*before, micro), 0))
        )
