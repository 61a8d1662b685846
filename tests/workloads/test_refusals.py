import json
import re

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import railwright as rw
from railwright.files.documents import parse_document
from railwright.files.plain import public_fields
from tests.workloads.jobs import GPT, built, train


def refusal(*arguments, **job):
    with pytest.raises(rw.InputError) as caught:
        train(*arguments, **job)
    return str(caught.value)


def test_a_layout_that_does_not_divide_the_ranks():
    message = refusal(128, model="llama3-70b", global_batch=1024, parallel={"tp": 8, "pp": 6})
    assert "tp 8 × pp 6 × cp 1 = 48 does not divide 1,024 ranks" in message
    assert "The nearest that fit: {pp: 8} or {pp: 4}" in message


def test_a_layout_that_does_not_divide_the_batch():
    message = refusal(16, global_batch=100, parallel={"tp": 8})
    assert "100 sequences do not divide among 16 replicas" in message
    assert all(option in message for option in ("{pp: 4}", "{global_batch: 96}", "{global_batch: 112}"))


sizes = st.sampled_from([1, 1, 2, 3, 4, 6, 8])
layouts = st.fixed_dictionaries(dict.fromkeys(["tp", "pp", "cp", "ep", "virtual_stages"], sizes))


@settings(max_examples=60)
@given(st.integers(1, 12), layouts, st.none() | st.integers(1, 300), sizes)
def test_every_suggestion_runs(nodes, parallel, batch, micro_batch):
    job = {"model": GPT | {"experts": 8, "top_k": 2}, "global_batch": batch, "micro_batch": micro_batch}
    try:
        train(nodes, parallel=parallel, **job)
    except rw.InputError as error:
        remedy = error.problems[-1].remedy
    else:
        return
    options = re.findall(r"\{.*?\}", remedy)
    assert options
    for option in options:
        changes = parse_document(option.replace("job.", ""), "").data
        own = {key: changes.pop(key) for key in ("global_batch", "micro_batch", "nodes") if key in changes}
        assert train(nodes, parallel=parallel | changes, **job | own).step_s > 0


@pytest.mark.parametrize(
    ("job", "words"),
    [
        ({"model": "lama3-70b"}, "Did you mean 'llama3-70b'"),
        ({"model": {"layers": 2}}, "job.model.hidden: is missing"),
        ({"model": GPT | {"kv_heads": 5}}, "cannot share 5"),
        ({"model": GPT | {"experts": 8}}, "Give both"),
        ({"model": "missing/config.json"}, "missing/config.json"),
        ({"precision": "fp4"}, "H100 has no fp4"),
        ({"nodes": 17}, "only 16"),
        ({"placement": [1, 1]}, "different nodes"),
        ({"placement": "random"}, "packed, scattered"),
        ({"power_cap": "50W"}, "175W or more"),
        ({"power_cap": 500}, "like 500W"),
        ({"stragglers": [{"slowdown": 2}]}, "either a rank or a node"),
        ({"stragglers": [{"rank": 128, "slowdown": 2}]}, "no part of the job"),
        ({"overlap": {"cores": 132}}, "would take all"),
        ({"parallel": {"schedule": "interleaved"}}, "virtual_stages"),
        ({"parallel": {"pp": 2, "stage_layers": [8, 7]}}, "must share 16 layers among 2"),
        ({"parallel": {"shard_group": 3}}, "{shard_group: 4} or {shard_group: 2}"),
        ({"parallel": {"ep": 2}}, "no experts. The nearest that fit: {ep: 1}."),
        ({"model": GPT | {"dense_ffn": 8}}, "belong to a model with experts"),
        ({"model": GPT | {"heads": 48}}, "Set `head_dim`"),
        ({"model": "meta-llama/Llama-3-8B"}, "Nothing is fetched"),
        ({"fabric": {"sites": {"count": 2}}, "sync": {"method": "pipeline"}}, "a multiple of 2"),
        ({"sync": {"between": "pods"}}, "has no pods"),
        ({"global_batch": 2**30}, "counts sequences"),
    ],
)
def test_bad_jobs(job, words):
    assert words in refusal(**job)


def test_a_job_needs_accelerators_and_a_file_needs_a_job():
    assert "the speed of CPU is not known" in refusal(2, "cpu-hpc")
    with pytest.raises(rw.InputError, match="job: is missing"):
        rw.simulate_goodput(rw.build_fabric(rw.load_cluster({"nodes": 2, "node": "dgx-h100"})))


def test_a_job_that_does_not_fit_is_still_timed():
    results = train(1, model="llama3-405b")
    assert not results.fits_memory
    assert results.step_s > 0


def test_no_setting_is_ignored_in_silence():
    results = train(expert_load=2, overlap={"tensor": True}, sync={"local_steps": 4})
    assert any(
        "job.expert_load, job.overlap.tensor, job.sync.local_steps" in line for line in results.assumptions
    )


LLAMA = {
    "model_type": "llama",
    "hidden_act": "silu",
    "hidden_size": 4096,
    "intermediate_size": 11008,
    "num_attention_heads": 32,
    "num_hidden_layers": 32,
    "vocab_size": 32000,
    "rope_scaling": None,
}
SHARED_EXPERT = {
    "hidden_size": 2048,
    "num_attention_heads": 16,
    "num_hidden_layers": 24,
    "vocab_size": 151936,
}
SHARED_EXPERT |= {"num_experts": 60, "num_experts_per_tok": 4, "moe_intermediate_size": 1408}
LATENT = {"hidden_size": 7168, "num_attention_heads": 128, "num_hidden_layers": 61, "vocab_size": 129280}
LATENT |= {
    "n_routed_experts": 256,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 2048,
    "n_shared_experts": 1,
}
LATENT |= {
    "q_lora_rank": 1536,
    "kv_lora_rank": 512,
    "qk_rope_head_dim": 64,
    "v_head_dim": 128,
    "head_dim": 64,
}


@pytest.mark.parametrize(
    ("config", "count"),
    [
        # As PyTorch counts them in Hugging Face transformers 5.27, with biases and learned positions.
        (LLAMA, 6_738_415_616),
        ({"text_config": LLAMA}, 6_738_415_616),
        (LLAMA | {"hidden_act": None, "model_type": "llama"}, 6_738_415_616),
        (LLAMA | SHARED_EXPERT | {"shared_expert_intermediate_size": 5632}, 14_315_784_192),
        (LLAMA | LATENT | {"first_k_dense_replace": 3, "intermediate_size": 18432}, 671_026_404_352),
        ({"n_layer": 12, "n_embd": 768, "n_head": 12, "n_inner": None, "vocab_size": 50257}, 124_439_808),
    ],
)
def test_hugging_face_configs(tmp_path, config, count):
    (tmp_path / "model").mkdir()
    (tmp_path / "model" / "config.json").write_text(json.dumps(config, indent=2), encoding="utf-16")
    (file := tmp_path / "cluster.yaml").write_text(
        "nodes: 1\nnode: dgx-h100\njob: {model: model/config.json}"
    )
    results = rw.simulate_training(rw.build_fabric(rw.load_cluster(file)))
    assert results.parameters == pytest.approx(count, rel=0.01 if count < 1e9 else 1e-4)
    assert rw.load_cluster(file, ["job.model.layers=8"]).job.model.layers == 8


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ([], "Is it the config.json"),
        (LLAMA | {"hidden_size": "wide"}, "config.json:4: hidden_size: 'wide' is not"),
        (LLAMA | {"num_hidden_layers": 0}, "too small"),
        (LLAMA | {"mamba_d_state": 16}, "only decoders"),
        (LLAMA | {"mlp_only_layers": [0]}, "only decoders"),
        (LLAMA | {"moe_num_experts": 64}, "keys for experts are not known"),
        (LLAMA | {"ffn_config": {"moe_top_k": 4}}, "keys for experts are not known"),
        (LLAMA | {"architectures": ["BertForMaskedLM"]}, "not a causal"),
        (LLAMA | {"decoder_sparse_step": 2}, "only some of the layers"),
    ],
)
def test_bad_configs(tmp_path, config, words):
    (tmp_path / "config.json").write_text(json.dumps(config, indent=2))
    assert words in refusal(model=str(tmp_path))


NODES = [
    "dgx-h100",
    "gb200-nvl72",
    "mi300x",
    "atlas-800",
    "atlas-800t-a2",
    "atlas-a3",
    "gh200",
    {"preset": "dgx-a100", "nics": 1},
]
FABRICS = [
    {},
    {"topology": "rail-only"},
    {"topology": "tor", "dual_tor": True},
    {"planes": 2, "load_balancing": "ecmp"},
    {"sharp": True},
    {"sites": {"count": 2}},
    {"transport": "tcp"},
]
BY_THREES = GPT | {"heads": 48, "hidden": 6144}
JOBS = st.fixed_dictionaries(
    {
        "model": st.sampled_from([BY_THREES, BY_THREES | {"experts": 24, "top_k": 2}]),
        "seq_len": st.just(1536),
        "parallel": st.fixed_dictionaries(dict.fromkeys(["tp", "pp", "cp"], st.sampled_from([1, 2, 3]))),
        "sharding": st.sampled_from(["none", "zero1", "zero2", "fsdp"]),
        "software": st.sampled_from(["megatron-lm", "megatron-core", "pytorch-fsdp"]),
        "placement": st.sampled_from(["packed", "scattered"]),
    }
)


@settings(max_examples=25)
@given(st.sampled_from(NODES), st.sampled_from(FABRICS), JOBS, st.sampled_from([1, 2, 4]))
@example("dgx-h100", {}, {"model": GPT, "parallel": {}, "nodes": 1}, 1)
def test_any_job_on_any_cluster_gives_finite_results(node, fabric, job, ep):
    job["parallel"]["ep"] = ep if "experts" in job["model"] else 1
    cluster = built(108, node, fabric=fabric, job=job, reliability={"duration": "1d"}).cluster
    workloads = rw.plan(cluster).workloads
    json.dumps(public_fields(workloads), allow_nan=False)
    assert min(workloads["training"].spent_s.values()) >= 0
    assert max(link.busy for link in workloads["training"].hottest_links) <= 1
    for outcome in workloads["goodput"].recoveries:
        assert outcome.goodput + sum(outcome.lost.values()) == pytest.approx(1)
