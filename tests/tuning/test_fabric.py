import json
from itertools import product

import pytest
from typer.testing import CliRunner

import railwright as rw
from railwright.cli import app
from railwright.cluster.loading import with_keys
from railwright.errors import InputError

FILE = {"nodes": 16, "node": "dgx-h100", "fabric": {"switch": {"ports": 16}, "load_balancing": "adaptive"}}
JOB = {"model": {"layers": 4, "hidden": 4096, "heads": 32, "experts": 64, "top_k": 4}, "parallel": {"ep": 64}}
ONLY = {"topology": ["rail-optimized", "rail-only", "tor"], "oversubscription": [1, 3, 7], "planes": [1]}


def measured(cluster):
    fabric = rw.build_fabric(cluster)
    return rw.physical_design(fabric).cost, rw.simulate_training(fabric).step_s


@pytest.fixture(scope="module")
def every_design():
    base = rw.load_cluster(FILE | {"job": JOB})
    keys = [f"fabric.{name}" for name in ONLY] + ["fabric.tiers"]
    found = set()
    for values in product(*ONLY.values(), [None, 3]):
        try:
            found.add(measured(with_keys(base, dict(zip(keys, values, strict=True)))))
        except InputError:
            continue
    return base, found


@pytest.mark.parametrize("slowdown", [0, 0.1, 1])
def test_the_choice_and_the_front_equal_an_enumeration(every_design, slowdown, tmp_path):
    base, designs = every_design
    found = rw.tune_fabric(base, tmp_path, only=ONLY, slowdown=slowdown, workers=1)
    most_s = measured(base)[1] * (1 + slowdown + 1e-9)
    assert (found.best["cost"], found.best["step_s"]) == min(each for each in designs if each[1] <= most_s)
    front = [(each["cost"], each["time_s"]) for each in found.best["front"]]
    for cost, time_s in front:
        assert not any(c <= cost and t < time_s for c, t in designs)
    for cost, time_s in designs:
        assert any(c <= cost and t <= time_s * 1.001 for c, t in front)


def test_a_file_without_a_job_is_scored_by_its_collectives(tmp_path):
    (file := tmp_path / "cluster.yaml").write_text(json.dumps(FILE))
    options = ["--planes", "1", "--oversubscription", "1,1/3", "--workers", "1", "--out", str(tmp_path)]
    found = json.loads(CliRunner().invoke(app, ["tune", "fabric", str(file), *options, "--json"]).stdout)
    fabric = rw.build_fabric(rw.load_cluster(file, [f"@{found['files'][0]}"]))
    assert rw.physical_design(fabric).cost == found["best"]["cost"] < found["baseline"]["cost"]
    assert len(found["best"]["results"]) == 3
    for each in found["best"]["results"]:
        assert each["time_us"] == rw.simulate_collective(fabric, each["collective"], "1G").results[0].time_us


def test_the_file_is_kept_if_every_listed_design_is_too_slow(tmp_path):
    only = {"topology": "tor", "oversubscription": 7, "planes": 1}
    found = rw.tune_fabric(rw.load_cluster(FILE), tmp_path, only=only, collectives="all_to_all", workers=1)
    assert found.answer.startswith("Keep")
    assert found.gain is None
    (file := tmp_path / "cluster.yaml").write_text(json.dumps(FILE))
    assert rw.load_cluster(file, [f"@{found.files[0]}"]).fabric == rw.load_cluster(file).fabric


def test_hashed_designs_are_checked_on_unseen_seeds(tmp_path):
    base = rw.load_cluster(FILE, ["fabric.load_balancing=ecmp", "fabric.topology=tor"])
    only = {"topology": "rail-only", "planes": 1, "oversubscription": 1}
    found = rw.tune_fabric(
        base, tmp_path, only=only, collectives="send_recv,all_reduce", slowdown=1, workers=1
    )
    assert len(set(found.baseline["times_s"])) > 1
    assert any("did not see" in note for note in found.notes)


@pytest.mark.parametrize(
    ("keys", "options", "words"),
    [
        ({}, {"only": {"topology": "single-switch"}}, "no listed design can be built"),
        ({}, {"only": {"topology": "torus"}}, "torus"),
        ({}, {"only": {"oversubscription": "0.5"}}, "ratio"),
        ({}, {"slowdown": "5"}, "share"),
        ({}, {"collectives": "gossip"}, "gossip"),
        ({"job": JOB}, {"size": "1M"}, "no effect"),
        ({"nodes": 1}, {}, "no network"),
        ({"faults": [{"down": "spine0"}]}, {}, "one design only"),
    ],
)
def test_bad_input_is_named(keys, options, words, tmp_path):
    with pytest.raises(InputError, match=words):
        rw.tune_fabric(rw.load_cluster(FILE | keys), tmp_path, workers=1, **options)
