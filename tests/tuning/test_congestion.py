import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import railwright as rw
from tests.helpers import EXAMPLES, run, run_json

SMALL = {"nodes": 8, "node": {"preset": "dgx-h100", "gpus": 1}, "fabric": {"topology": "single-switch"}}
QUICK = {"trials": 20, "seeds": 2, "patterns": "incast,all_to_all"}
# A stand-in for a cluster, whose best is at a known place. It logs what it was told.
PROGRAM = """
import json, math, os, sys
told = {key[11:].lower(): value for key, value in os.environ.items() if key.startswith("RAILWRIGHT_")}
with open(sys.argv[1], "a") as log:
    print(json.dumps(told | {"text": open(told["overlay"]).read(), "words": sys.argv[2:]}), file=log)
print("warming up")
print(json.dumps({"time_us": 100 + 50 * abs(math.log(int(told["rp_time_reset"]) / 40)), "pfc_pauses": 3}))
"""


def small(*overrides):
    return rw.load_cluster(SMALL, overrides)


def script(folder, text):
    (path := folder / "measure.sh").write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return [str(path)]


def journal(folder):
    return [json.loads(line) for line in (folder / "trials.jsonl").read_text().splitlines()[1:]]


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tuned")
    return rw.tune_congestion(small(), folder, workers=1, **QUICK), folder


def test_the_overlay_wins_on_a_fresh_seed_and_reproduces_the_reported_flows(tuned):
    found, _ = tuned
    before, after = (rw.build_fabric(small(*keys)) for keys in ([], [f"@{found.files[0]}"]))
    assert found.gain.is_simulated
    assert found.gain.least > 0
    for pattern in ("incast", "all_to_all"):
        listed = [flow for flow in found.best["flows"] if flow["pattern"] == pattern]
        flows = rw.make_flows(*([flow[key] for flow in listed] for key in ("src", "dst", "size_bytes")))
        again = rw.simulate_packets(after, flows, seed=found.best["seed"])
        assert again.finish_us.tolist() == [flow["finish_us"] for flow in listed]
        old, new = (rw.simulate_packets(fabric, flows, seed=777) for fabric in (before, after))
        assert old.counters.cnps > 0
        assert new.finish_us.max() < old.finish_us.max()


def test_the_judging_seeds_see_only_the_winner_and_the_baseline(tuned):
    found, folder = tuned
    points = [entry["point"] for entry in journal(folder)]
    judged = [point["settings"] for point in points if point["seed"] >= found.best["seed"]]
    assert len(judged) == 2 * 2 * 2
    assert all(each in (found.best["settings"], found.baseline["settings"]) for each in judged)


@pytest.mark.parametrize("own", [[], ["fabric.qos.classes.training.ecn.kmin=100KB"]])
def test_the_tuned_values_reach_switches_and_nics(own, tmp_path):
    command = script(tmp_path, '[ "$RAILWRIGHT_KMAX" = 1500000 ] && echo 200 || echo 100')
    found = rw.tune_congestion(small(*own), tmp_path, trials=1, seeds=2, measure=command)
    best = found.best["settings"]
    assert best["kmin"] != found.baseline["settings"]["kmin"]
    rw.export(rw.build_fabric(small(*own, f"@{found.files[0]}")), "cumulus,eos,sonic,host", tmp_path / "x")

    def text(target):
        return "".join(path.read_text() for path in (tmp_path / "x" / target).rglob("*") if path.is_file())

    kmin, kmax, percent = best["kmin"], best["kmax"], round(100 * best["pmax"])
    for words in (f"min-threshold {kmin}\n", f"max-threshold {kmax}\n", f"probability {percent}\n"):
        assert f"traffic-class 3 {words}" in text("cumulus")
    assert f"{kmin / 1024:g} kbytes maximum-threshold {kmax / 1024:g} kbytes" in text("eos")
    assert f'"green_min_threshold": "{kmin}"' in text("sonic")
    written = {name: int(value) for name, value in re.findall(r'"\$knobs/(\w+)" (\d+)', text("host"))}
    changed = {k: v for k, v in best.items() if k.startswith("rp_") and v != found.baseline["settings"][k]}
    assert written == changed
    assert len(changed) > 3


def test_nics_sh_undoes_the_knobs_of_an_earlier_one(tmp_path):
    root = tmp_path / "root"
    ecn, params = root / "sys/class/net/rdma0/ecn", root / "sys/kernel/debug/mlx5/0000:18:00.0/cc_params"
    device = root / "sys/class/infiniband/mlx5_0"
    for folder in (ecn / "roce_np/enable", ecn / "roce_rp/enable", params, device):
        folder.mkdir(parents=True)
    (device / "device").symlink_to(params.parent)
    files = [params / "rp_time_reset", params / "rp_ai_rate", ecn / "roce_np/min_time_between_cnps"]
    for file, value in zip(files, (301, 6, 3), strict=True):  # a firmware with defaults of its own
        file.write_text(f"{value}\n")

    def after(**knobs):
        cluster = small("node.nics=1", *(f"fabric.dcqcn.{name}={value}" for name, value in knobs.items()))
        rw.export(rw.build_fabric(cluster), "host", tmp_path / "x", replace=True)
        text = re.sub(r"(?<=[=\"])/(?=sys/|run/)", f"{root}/", (tmp_path / "x/host/nics.sh").read_text())
        assert not re.search(r"/(sys|run)/", re.sub(rf"(?m)^#.*|{re.escape(str(root))}/\w+", "", text))
        subprocess.run(["sh", "-c", f"mlnx_qos() {{ :; }}; cma_roce_tos() {{ :; }}\n{text}"], check=True)
        return [int(file.read_text()) for file in files]

    assert after(rp_time_reset=40, np_min_time_between_cnps=9) == [40, 6, 9]
    assert after(rp_time_reset=50, rp_ai_rate=900) == [50, 900, 3]
    assert after() == [301, 6, 3]
    files[0].write_text("77\n")  # by hand, and so not the script's to undo
    assert after() == [77, 6, 3]


def test_a_cut_search_goes_on_with_other_workers_to_the_same_answer(tuned, tmp_path):
    found, folder = tuned
    lines = (folder / "trials.jsonl").read_text().splitlines(keepends=True)
    (tmp_path / "trials.jsonl").write_text("".join(lines[:14]) + lines[14][:20])
    again = rw.tune_congestion(small(), tmp_path, workers=2, **QUICK)
    assert (again.best, again.plots) == (found.best, found.plots)
    assert any(note.startswith("13 of") for note in again.notes)


def test_thresholds_stay_below_the_pause_threshold(tmp_path):
    cluster = small("fabric.qos.pfc.xoff=300KB", "fabric.qos.ecn_speed=100Gbps")
    rw.tune_congestion(cluster, tmp_path, trials=30, sampler="random", measure=["echo", "5"])
    tried = [entry["point"]["settings"] for entry in journal(tmp_path)[1:31]]
    assert all(2 * each["kmin"] <= each["kmax"] <= 300_000 / 4 for each in tried)


def test_ascend_gets_no_knobs_that_cannot_be_exported(tmp_path):
    cluster = rw.load_cluster(EXAMPLES / "ascend-800.yaml")
    found = rw.tune_congestion(cluster, tmp_path, trials=1, seeds=2, hosts=4, patterns="incast", workers=1)
    assert list(found.best["settings"]) == ["kmin", "kmax", "pmax"]


def test_a_large_cluster_runs_on_a_part_and_the_command_reports(tmp_path):
    options = ["--hosts", 4, "--trials", 1, "--seeds", 2, "--patterns", "incast", "--workers", 1]
    found = run_json("tune", "congestion", EXAMPLES / "training/deepseek-131k.yaml", *options, cwd=tmp_path)
    assert len(found["baseline"]["flows"]) == 3
    assert found["best"]["counters"]["ecn_marks"] > 0
    assert any("built for 256 nodes" in note for note in found["notes"])
    assert "Completion time against pauses" in Path(found["report"]).read_text()


def test_a_real_program_is_driven_to_its_optimum(tmp_path):
    log = tmp_path / "log"
    command = [sys.executable, "-IS", "-c", PROGRAM, str(log), "$HOME; *"]
    found = rw.tune_congestion(small(), tmp_path, trials=30, seeds=2, measure=command)
    assert 30 <= found.best["settings"]["rp_time_reset"] <= 55
    assert not found.gain.is_simulated
    assert found.best["counters"] == {"pfc_pauses": 3}
    calls = [json.loads(line) for line in log.read_text().splitlines()]
    assert calls[0]["rp_time_reset"] == calls[-1]["rp_time_reset"] == "300"
    assert calls[5]["words"] == ["$HOME; *"]
    (tmp_path / "told.yaml").write_text(calls[5]["text"])
    spec = small(f"@{tmp_path / 'told.yaml'}").fabric
    assert [spec.qos.ecn.kmin_bytes, spec.dcqcn.rp_ai_rate] == [
        int(calls[5][k]) for k in ("kmin", "rp_ai_rate")
    ]

    rw.tune_congestion(small(), tmp_path, trials=30, seeds=2, measure=command, timeout_s=77)
    assert len(log.read_text().splitlines()) == len(calls)


@pytest.mark.parametrize(
    ("others", "why"),
    [
        ("echo 100", "not faster"),
        ("""echo '{"time_us": 50, "drops": 1}'""", "drops packets"),
        ("""echo '{"time_us": 95, "pfc_pauses": 9000}'""", "with pauses"),
        ('[ "$RAILWRIGHT_SEED" = 0 ] && echo 50 || echo 101', "not faster"),
        ('[ "$RAILWRIGHT_SEED" = 0 ] && echo 50', "failed when"),
    ],
)
def test_the_defaults_are_kept_unless_the_gain_is_sound(others, why, tmp_path):
    command = script(tmp_path, f'[ "$RAILWRIGHT_KMAX" = 1500000 ] && echo 100 && exit\n{others}')
    found = rw.tune_congestion(small(), tmp_path, trials=2, seeds=2, measure=command)
    assert found.answer.startswith("Keep")
    assert why in found.answer
    assert found.best == found.baseline
    assert found.gain is None
    assert small(f"@{found.files[0]}").fabric.dcqcn.rp_time_reset == 300


def test_the_table_of_nccl_tests_is_a_measurement(tmp_path):
    command = ["cat", str(EXAMPLES / "slow-job/all_reduce.log")]
    found = rw.tune_congestion(small(), tmp_path, trials=1, seeds=2, measure=command)
    assert found.baseline["time_us"] == pytest.approx(88556.6)
    assert found.plots[0].x_title == "Trial"  # pauses that were not told are not zero


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("echo no route >&2; exit 3", "exited with 3: 'no route'"),
        ("echo done", "ends in 'done'"),
        ("echo NaN", "ends in 'NaN'"),
        ("echo 0", "ends in '0'"),
        ('[ "$RAILWRIGHT_KMAX" = 1500000 ] && echo 100', "8 trials in a row failed"),
    ],
)
def test_a_failing_command_stops_the_search(text, message, tmp_path):
    with pytest.raises(rw.SearchError, match=message):
        rw.tune_congestion(small(), tmp_path, measure=script(tmp_path, text))


def test_a_time_out_ends_the_command_and_its_children(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    command = script(tmp_path, f"exec 3> {pipe}; echo up >&3; sleep 600 & wait")
    with pytest.raises(rw.SearchError, match="took over 1 s"):
        rw.tune_congestion(small(), tmp_path, measure=command, timeout_s=1)
    os.set_blocking(reader, True)
    with os.fdopen(reader) as file:
        assert file.read() == "up\n"  # the end comes only once no process holds the pipe


@pytest.mark.parametrize(
    ("keys", "options", "message"),
    [
        (["fabric.transport=infiniband"], {}, "nothing to search"),
        (["nodes=1"], {}, "nothing to search"),
        (["fabric.congestion_control=hpcc"], {}, "only dcqcn"),
        (["fabric.qos.classes.training.marking=none"], {}, "not marked"),
        (["fabric.qos.pfc.xoff=20KB"], {}, "no safe ECN thresholds"),
        (["node=gb200-nvl72", "nodes=36", "fabric.topology=tor"], {"hosts": 8}, "one scale-up domain"),
        ([], {"trials": 0}, "--trials"),
        ([], {"pause_weight": float("nan")}, "--pause-weight"),
        ([], {"patterns": "incats"}, "Did you mean 'incast'"),
        ([], {"measure": "no-such-program"}, "no program"),
        ([], {"measure": "echo 'a"}, "quotes"),
        ([], {"measure": "echo 1", "workers": 2}, "runs alone"),
    ],
)
def test_bad_input_is_refused_before_any_trial(keys, options, message, tmp_path):
    with pytest.raises(rw.InputError, match=message):
        rw.tune_congestion(small(*keys), tmp_path, **options)
    assert not list(tmp_path.iterdir())


def test_a_users_file_is_not_replaced(tmp_path):
    (tmp_path / "congestion.yaml").write_text("mine")
    done = run("tune", "congestion", EXAMPLES / "packet/incast.yaml", "--out", tmp_path)
    assert done.returncode == 2
    assert (tmp_path / "congestion.yaml").read_text() == "mine"
