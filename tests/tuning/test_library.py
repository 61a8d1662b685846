import csv
import subprocess
from pathlib import Path

import pytest

import railwright as rw
from railwright.cluster.loading import with_keys
from tests.helpers import run_json
from tests.tuning.test_calibration import nccl_log

SIZES = [1024 * 4**i for i in range(12)]
K, M, G = 1 << 10, 1 << 20, 1 << 30


def tuned(folder, cluster, **options):
    return rw.tune_library(rw.load_cluster(cluster), folder, workers=1, **options)


def times_us(cluster, collective, keys, seed=0):
    fabric = rw.build_fabric(with_keys(rw.load_cluster(cluster), keys))
    return [r.time_us for r in rw.simulate_collective(fabric, collective, SIZES, seed=seed).results]


def rows_of(folder):
    return list(
        csv.reader(line for line in (folder / "nccl_tuner.csv").read_text().splitlines() if line[0] != "#")
    )


def sourced(folder):
    command = ["/bin/sh", "-c", '. "$0"; env', folder / "library.env"]
    lines = subprocess.run(command, capture_output=True, text=True, env={}, check=True).stdout.splitlines()
    return dict(line.split("=", 1) for line in lines)


def test_the_tuner_file_picks_what_forcing_each_option_shows_to_be_fastest(tmp_path):
    cluster = {"nodes": 16, "node": "dgx-h100", "fabric": {"transport": "infiniband"}}
    cluster["library"] = {"nvls": False}
    folder = tmp_path / "it's $(here)"
    found = tuned(folder, cluster, collectives="all_reduce", sizes=SIZES)
    own = times_us(cluster, "all_reduce", {})
    forced = {
        (a, p): times_us(cluster, "all_reduce", {"library.algorithm": a, "library.protocol": p})
        for a in ("ring", "tree")
        for p in ("ll", "ll128", "simple")
    }
    rows = rows_of(folder)
    assert rows
    assert {(row[0], *row[5:]) for row in rows} == {("allreduce", "0", "16", "128")}
    for i, size in enumerate(SIZES):
        matches = [forced[row[3], row[4]][i] for row in rows if int(row[1]) <= size <= int(row[2])]
        fastest = min(times[i] for times in forced.values())
        assert matches == ([fastest] if fastest < 0.95 * own[i] else [])
        assert found.baseline["results"][i]["time_us"] == pytest.approx(own[i])
        assert found.best["results"][i]["time_us"] == pytest.approx(min([own[i], *matches]))
    assert sourced(folder)["NCCL_TUNER_CONFIG_FILE"] == str(folder / "nccl_tuner.csv")


def test_queue_pairs_are_raised_where_hashes_collide_and_gain_on_unseen_seeds(tmp_path):
    cluster = {"nodes": 8, "node": "dgx-a100", "fabric": {"topology": "tor", "switch": {"ports": 16}}}
    found = tuned(tmp_path, cluster, collectives="all_gather", sizes=SIZES)
    pairs = rw.load_cluster(cluster, [f"@{tmp_path / 'library.yaml'}"]).fabric.pairs
    assert sourced(tmp_path)["NCCL_IB_QPS_PER_CONNECTION"] == str(pairs)
    assert found.gain.seeds == 5
    assert found.gain.least > 0
    for seed in (100, 101):
        before, after = (times_us(cluster, "all_gather", {"fabric.queue_pairs": n}, seed) for n in (1, pairs))
        assert after[-1] < before[-1]


def test_a_forced_protocol_is_lifted(tmp_path):
    cluster = {"nodes": 1, "node": "dgx-a100", "library": {"protocol": "ll"}}
    found = tuned(tmp_path, cluster, collectives="all_gather", sizes=["1G"])
    assert found.best["keys"] == {"library.protocol": "auto"}
    assert "unset NCCL_PROTO" in (tmp_path / "library.env").read_text()


def test_hccl_gets_one_algorithm_per_collective(tmp_path):
    cluster = {"nodes": 6, "node": "atlas-800t-a2", "fabric": {"load_balancing": "adaptive"}}
    tuned(tmp_path, cluster, sizes=SIZES, collectives=["all_reduce", "all_gather", "all_to_all"])
    assert sourced(tmp_path)["HCCL_ALGO"] == "allreduce=level0:NA;level1:NHR/allgather=level0:NA;level1:NHR"


def test_open_mpi_rules_hold_for_this_many_ranks_only(tmp_path):
    cluster = {"nodes": 6, "node": {"preset": "cpu-hpc", "gpus": 4}, "fabric": {"transport": "infiniband"}}
    tuned(tmp_path, cluster, collectives="all_reduce", sizes=SIZES)
    lines = Path(sourced(tmp_path)["OMPI_MCA_coll_tuned_dynamic_rules_filename"]).read_text().splitlines()
    numbers = iter([int(word) for line in lines for word in line.partition("#")[0].split()])
    assert [next(numbers), next(numbers)] == [1, 2]
    rules = {
        next(numbers): [[next(numbers) for _ in range(4)] for _ in range(next(numbers))]
        for _ in range(next(numbers))
    }
    assert not list(numbers)
    assert rules == {1: [[0, 0, 0, 0]], 24: rules[24], 25: [[0, 0, 0, 0]]}
    starts = [rule[0] for rule in rules[24]]
    assert starts == sorted({0, *starts})
    names = {0: "auto", 3: "recursive-doubling", 4: "ring", 6: "halving-doubling"}
    times = {number: times_us(cluster, "all_reduce", {"library.algorithm": n}) for number, n in names.items()}
    picks = [[rule[1] for rule in rules[24] if rule[0] <= size][-1] for size in SIZES]
    assert any(picks)
    for i, pick in enumerate(picks):
        assert 0.95 * times[pick][i] <= min(each[i] for each in times.values())


def sweeps(folder, logs):
    for name, text in logs.items():
        (folder / "logs" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "logs" / name).write_text(text)
    return tuned(folder, {"nodes": 4, "node": "dgx-a100"}, measured=folder / "logs")


def test_measured_sweeps_give_the_fastest_setting_of_each_size(tmp_path):
    tree = "$ NCCL_ALGO=Tree NCCL_PROTO=LL128 mpirun ./all_reduce_perf"
    found = sweeps(
        tmp_path,
        {
            "both.log": nccl_log({K: 39, M: 60, G: 9000}, 2, before=tree)
            + nccl_log({K: 40, M: 100, G: 8000}, 2),
            "ring/env": "NCCL_ALGO=allreduce:ring\nNCCL_PROTO=Simple\nNCCL_MAX_NCHANNELS=8\n",
            "ring/run.log": nccl_log({K: 90, M: 200, G: 6000}, 2),
            "wrong.log": nccl_log({K: 1, M: 1, G: 1}, 2, before=tree, wrong=1),
            "half.log": nccl_log({K: 1, M: 1, G: 1}, 2, before="export NCCL_ALGO=Ring"),
            "nvls.log": nccl_log({K: 1, M: 1, G: 1}, 2, before="export NCCL_ALGO=NVLS"),
            "small.log": nccl_log({K: 1, M: 1, G: 1}, 1, before=tree),
        },
    )
    assert [",".join(row) for row in rows_of(tmp_path)] == [
        f"allreduce,{32 * K + 1},{32 * M},tree,ll128,0,2,16",
        f"allreduce,{32 * M + 1},{G},ring,simple,8,2,16",
    ]
    assert found.gain.median == pytest.approx(1 - (0.6 * 0.75) ** (1 / 3))
    assert not found.gain.is_simulated
    assert sum(note.startswith("Left out") for note in found.notes) == 4


def test_a_win_that_a_repeat_does_not_confirm_is_dropped(tmp_path):
    tree = "export NCCL_ALGO=Tree NCCL_PROTO=LL"
    logs = {f"own{i}.log": nccl_log({M: 100}, 2) for i in (1, 2)}
    logs |= {f"tree{i}.log": nccl_log({M: t}, 2, before=tree) for i, t in ((1, 70), (2, 105))}
    assert sweeps(tmp_path, logs).answer.startswith("Keep the defaults")
    assert rows_of(tmp_path) == []
    assert "NCCL_TUNER_PLUGIN" not in sourced(tmp_path)


def test_measured_queue_pairs_are_the_fewest_that_are_as_good(tmp_path):
    logs = {
        f"{n}.log": nccl_log({G: t}, 2, before=f"export NCCL_IB_QPS_PER_CONNECTION={n}")
        for n, t in ((1, 9000), (4, 7000), (16, 6950))
    }
    assert sweeps(tmp_path, logs).best["keys"] == {"fabric.queue_pairs": 4}


def test_bad_input_is_refused(tmp_path):
    cluster = {"nodes": 2, "node": "dgx-a100"}
    with pytest.raises(rw.InputError, match="one with others"):
        sweeps(tmp_path, {"a.log": nccl_log({M: 100}, 2)})
    with pytest.raises(rw.InputError, match="sizes"):
        tuned(tmp_path, cluster, sizes=[])
    with pytest.raises(rw.InputError, match="all_reduce"):
        tuned(tmp_path, cluster, collectives="all_reduse")
    with pytest.raises(rw.InputError, match="nothing to tune"):
        tuned(tmp_path, {"nodes": 1, "node": {"preset": "dgx-a100", "gpus": 1}})
    (tmp_path / "library.env").write_text("mine")
    with pytest.raises(rw.InputError, match=r"library\.env"):
        tuned(tmp_path, cluster)
    assert (tmp_path / "library.env").read_text() == "mine"


def test_the_command_needs_no_options(tmp_path):
    (tmp_path / "c.yaml").write_text("nodes: 2\nnode: dgx-h100\nfabric: {transport: infiniband}\n")
    found = run_json("tune", "library", "c.yaml", cwd=tmp_path)
    for before, after in zip(found["baseline"]["results"], found["best"]["results"], strict=True):
        assert after.keys() >= {"size_bytes", "time_us", "algbw_gbs", "busbw_gbs", "algorithm", "bottleneck"}
        assert after["time_us"] <= before["time_us"]
