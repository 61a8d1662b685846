import json
from itertools import product

import numpy as np
import pytest
from typer.testing import CliRunner

import railwright as rw
from railwright.cli import app
from railwright.cluster.loading import with_keys
from railwright.errors import InputError
from railwright.tuning.parallelism.bounds import layer_bounds, passes_s, update_s
from railwright.tuning.parallelism.feeds import feeds_that_may_fit, least_bytes
from railwright.tuning.parallelism.space import lay_grid, space_of, varied
from railwright.workloads.training.memory import activation_bytes, memory_bytes

MODEL = {"layers": 8, "hidden": 2048, "heads": 16}
SMALL = {"tp": [2], "pp": [1, 2], "cp": [1], "virtual_stages": [1], "micro_batch": [1], "recompute": ["none"]}
SITES = {"sites": {"count": 2, "links": 1, "speed": "100Gbps", "latency": "5ms"}}


def cluster(memory="80GiB", fabric=None, **job):
    node = {"preset": "dgx-h100", "accelerator": {"preset": "h100", "memory": memory}}
    job = {"model": MODEL, "seq_len": 2048, "global_batch": 32} | job
    return rw.load_cluster({"nodes": 2, "node": node, "fabric": fabric or {}, "job": job})


def simulated(base, keys):
    return rw.simulate_training(rw.build_fabric(with_keys(base, keys)))


def every_layout(base, only):
    """With none of the search's code: each layout goes through the file's checks and a whole simulation."""
    outer = ("micro_batch", "recompute", "sharding")
    for values in product(*only.values()):
        keys = {
            f"job.{n}" if n in outer else f"job.parallel.{n}": v for n, v in zip(only, values, strict=True)
        }
        try:
            yield simulated(base, keys)
        except InputError:
            continue


PINNED = {"tp": [1], "pp": [1], "cp": [1], "ep": [1], "virtual_stages": [1], "micro_batch": [1]}
PINNED |= {"recompute": ["none"], "sharding": ["zero1"], "shard_group": [None]}
CASES = {
    "memory is tight": (
        {"memory": "4GiB"},
        {"tp": [1, 2], "pp": [1, 2], "virtual_stages": [1, 2], "micro_batch": [1, 2]}
        | {"recompute": ["none", "full"], "sharding": ["zero1", "zero2", "fsdp"]},
    ),
    "experts": (
        {"memory": "12GiB", "model": MODEL | {"experts": 8, "top_k": 2}, "jitter": "3%"},
        {
            "pp": [1, 2],
            "cp": [1, 2],
            "ep": [1, 4, 8],
            "sharding": ["none", "zero1"],
            "shard_group": [None, 4],
        },
    ),
    "sites": (
        {"memory": "8GiB", "fabric": SITES, "software": "megatron-lm"},
        {"tp": [1, 2, 4], "pp": [1, 2], "micro_batch": [1, 2], "recompute": ["none", "selective"]},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_search_finds_the_exhaustive_optimum(case, tmp_path):
    base, only = cluster(**CASES[case][0]), PINNED | CASES[case][1]
    everything, by_grid = list(every_layout(base, only)), {}
    fitting = sorted((each for each in everything if each.fits_memory), key=lambda each: each.step_s)
    for each in fitting:
        by_grid.setdefault(tuple(each.layout[name] for name in ("tp", "pp", "cp", "ep")), each.step_s)
    assert len(fitting) < len(everything)

    found = rw.tune_parallelism(base, tmp_path, only=only, top=3, workers=1)
    assert [each["step_s"] for each in found.best["fastest"]] == pytest.approx(list(by_grid.values())[:3])


def test_dropping_whole_grids_loses_nothing(tmp_path):
    base, only = cluster(), PINNED | {"tp": [1, 2, 4, 8], "pp": [1, 2, 4, 8], "cp": [1, 2]}
    found = rw.tune_parallelism(base, tmp_path, only=only, top=1, workers=1)
    times_s = [each.step_s for each in every_layout(base, only)]
    assert found.best["fastest"][0]["step_s"] == pytest.approx(min(times_s))
    assert (tmp_path / "trials.jsonl").read_text().count('"beat_s"') < len(times_s)


@pytest.mark.parametrize("schedule", ["1f1b", "gpipe"])
def test_no_bound_is_above_the_simulated_step(schedule):
    base = cluster(parallel={"schedule": schedule}, model=MODEL | {"layers": 11})
    space = space_of(base, base.job, {"virtual_stages": [1, 3], "micro_batch": [1, 8], "recompute": ["full"]})
    grid = lay_grid(rw.build_fabric(base), {"tp": 2, "pp": 4, "cp": 1, "ep": 1}, 0)
    bounds = list(layer_bounds(feeds_that_may_fit(grid, space, [{}]), {}))
    assert len(bounds) == 4
    for bound_s, feed in bounds:
        run = varied(grid, feed)
        keys = {f"job.{name}": feed[name] for name in ("micro_batch", "recompute")}
        parallel = {"tp": 2, "pp": 4, "virtual_stages": feed["virtual_stages"], "schedule": schedule}
        whole = simulated(base, keys | {"job.parallel": parallel})
        assert whole.spent_s["compute"] < bound_s <= passes_s(run) <= whole.step_s - update_s(run) + 1e-12


@pytest.mark.parametrize("order", ["tp-cp-dp-pp", "tp-cp-pp-dp"])
def test_with_experts_the_bounds_drop_grids_but_none_of_the_fastest(order, tmp_path):
    model = MODEL | {"experts": 16, "top_k": 4}
    base = cluster("16GiB", model=model, overlap={"expert": True}, parallel={"order": order})
    only = PINNED | {"tp": [1, 2], "pp": [1, 2, 4], "ep": [1, 2, 4, 8, 16], "micro_batch": [1, 2]}
    everything, by_grid = list(every_layout(base, only)), {}
    for each in sorted((each for each in everything if each.fits_memory), key=lambda each: each.step_s):
        by_grid.setdefault(tuple(each.layout[name] for name in ("tp", "pp", "ep")), each.step_s)
    found = rw.tune_parallelism(base, tmp_path, only=only, top=2, workers=1)
    assert [each["step_s"] for each in found.best["fastest"]] == pytest.approx(list(by_grid.values())[:2])
    assert (tmp_path / "trials.jsonl").read_text().count('"beat_s"') < len(by_grid)


@pytest.mark.parametrize("schedule", ["1f1b", "gpipe"])
@pytest.mark.parametrize(("pp", "virtual"), [(1, 1), (2, 1), (2, 5), (4, 1), (4, 2), (4, 3), (8, 1), (8, 2)])
def test_the_bound_on_memory_is_never_above_the_peak(schedule, pp, virtual):
    """From one micro-batch to many, in rounds of equal and unequal length."""
    model = MODEL | {"layers": 19, "experts": 4, "top_k": 2}
    base = cluster(parallel={"schedule": schedule}, model=model, global_batch=16 // pp * 90)
    grid = lay_grid(rw.build_fabric(base), {"tp": 1, "pp": pp, "cp": 1, "ep": 2}, 0)
    for size, recompute in product([1, 2, 3, 5, 6, 9, 10, 15, 18, 30, 45, 90], ["none", "full"]):
        run = varied(grid, {"virtual_stages": virtual, "micro_batch": size, "recompute": recompute})
        full, kept = activation_bytes(run)
        (least,) = least_bytes([run], full[None], kept[None], np.array([run.split.micro_batches]))
        peak = sum(memory_bytes(run).values())
        assert peak / 2 < least <= peak * (1 + 1e-12)
        assert virtual > 1 or least == pytest.approx(peak)


def test_the_overlay_and_the_job_keys_give_the_step_that_is_promised(tmp_path):
    file = tmp_path / "job.yaml"
    parallel = {
        "tp": 8,
        "pp": 2,
        "virtual_stages": 2,
        "schedule": "interleaved",
        "stage_layers": [1, 3, 2, 2],
    }
    file.write_text(
        json.dumps({"nodes": 2, "node": "dgx-h100", "job": {"model": MODEL, "parallel": parallel}})
    )
    options = ["--tp", "2,8", "--pp", "1", "--cp", "1", "--workers", "1", "--out", str(tmp_path / "out")]
    found = json.loads(CliRunner().invoke(app, ["tune", "parallelism", str(file), *options, "--json"]).stdout)
    again = CliRunner().invoke(
        app, ["simulate", "training", str(file), "--set", f"@{found['files'][0]}", "--json"]
    )
    results = json.loads(again.stdout)
    assert results["step_s"] == found["best"]["step_s"] < found["baseline"]["step_s"]
    assert set(results) - {"trace"} <= set(found["best"]) & set(found["baseline"])
    assert results["layout"]["global_batch"] == found["baseline"]["layout"]["global_batch"] == 8
    assert results["layout"]["tp"] == found["best"]["job"]["parallel"]["tp"]


def test_the_best_layout_is_kept(tmp_path):
    first = rw.tune_parallelism(cluster(), tmp_path, only=SMALL, workers=1)
    second = rw.tune_parallelism(cluster(**first.best["job"]), tmp_path, only=SMALL, workers=1)
    assert second.answer.startswith("Keep")
    assert (second.gain, second.best["job"]) == (None, first.best["job"])


def test_the_group_size_is_the_best_of_all(tmp_path):
    base = with_keys(cluster(sharding="fsdp"), {"nodes": 4, "node.nics": 1})
    only = PINNED | {"sharding": ["fsdp"]}
    times_s = {n: simulated(base, {"job.parallel.shard_group": n}).step_s for n in (1, 2, 4, 8, 16, 32)}
    del only["shard_group"]
    found = rw.tune_parallelism(base, tmp_path, only=only, workers=1)
    assert found.best["job"]["parallel"]["shard_group"] == min(times_s, key=times_s.get) != 32


def test_the_period_changes_only_when_asked(tmp_path):
    base = cluster(fabric=SITES)
    assert "sync" not in rw.tune_parallelism(base, tmp_path, only=PINNED, workers=1).best["job"]
    best = rw.tune_parallelism(base, tmp_path, only=PINNED, max_sync="5%", workers=1).best
    shorter = simulated(base, {"job.sync.local_steps": best["job"]["sync"]["local_steps"] // 2})
    assert best["spent_s"]["sync"] / best["step_s"] <= 0.05 < shorter.spent_s["sync"] / shorter.step_s


def test_a_file_whose_layout_does_not_divide_gets_one_that_does(tmp_path):
    found = rw.tune_parallelism(cluster(global_batch=8), tmp_path, only=SMALL, workers=1)
    assert "do not divide" in found.baseline["error"]
    assert found.best["fits_memory"]


@pytest.mark.parametrize(
    ("job", "options", "words"),
    [
        ({}, {"only": {"tp": 3}}, "3 does not divide the model's 16 heads"),
        ({}, {"only": SMALL | {"micro_batch": 5}}, "no layout of the search divides"),
        ({}, {"only": {"tp": "2,x"}}, "not a whole number"),
        ({}, {"only": {"tp": []}}, "lists no value"),
        ({}, {"only": {"sharding": "zero3"}}, "zero3"),
        ({}, {"only": PINNED, "max_sync": "5%"}, "no period"),
        ({}, {"top": 0}, "--top"),
        ({"memory": "1GiB"}, {"only": SMALL}, "fits in memory"),
        ({"profile": {"layer_forward": "1ms"}}, {"only": {"tp": 2}}, "at which it was measured"),
    ],
)
def test_bad_input_is_named(job, options, words, tmp_path):
    with pytest.raises(InputError, match=words):
        rw.tune_parallelism(cluster(**job), tmp_path, workers=1, **options)
