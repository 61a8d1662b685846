"""`railwright bench` on real processes, and the commands that read its table."""

import json
import subprocess
import sys
from dataclasses import replace
from fractions import Fraction
from math import prod
from shlex import join

import numpy as np
import pytest
from typer.testing import CliRunner

import railwright as rw
from railwright.cli import app, bench
from railwright.collectives.schedule import COLLECTIVES
from railwright.facts.job import Benchmark
from railwright.runtime.bench import measuring, running
from railwright.runtime.bench.options import OPS, read_options, stepped_sizes
from railwright.runtime.bench.patterns import Pattern
from tests.deploy.machines import Machine, require
from tests.helpers import needs, run
from tests.runtime.ranks import on_ranks
from tests.runtime.test_launchers import MPIRUNS

ONCE = {
    "iters": 1,
    "warmup_iters": 0,
    "agg_iters": 1,
    "run_cycles": 1,
    "check": 1,
    "blocking": 0,
    "average": 1,
}
BENCH = [sys.executable, "-m", "railwright", "bench"]


@pytest.fixture(autouse=True)
def loopback(monkeypatch):
    monkeypatch.setenv("RAILWRIGHT_RAILS", "127.0.0.1")


def test_every_collective_is_a_command_and_comes_out_right():
    assert set(bench.COLLECTIVES) == set(COLLECTIVES)

    def body(group):
        found = {}
        for i, name in enumerate(COLLECTIVES):
            counts = ONCE | {"blocking": i % 4, "agg_iters": 1 + i % 2, "average": i % 4}
            options = read_options(name, [0, 100, 70_000], "float", "all", "all", None, **counts)
            results = running.run(group, replace(options, types=("int8", "half", "uint64")))
            found[name] = results.wrong, results.results[1].size_bytes, results.results[1].count
        return found

    # nccl-tests rounds a block down to 16 bytes, and counts the items of one.
    blocks = ("all_gather", "reduce_scatter", "all_to_all")
    assert (
        on_ranks(3, body)
        == [{name: (0, 96, 32) if name in blocks else (0, 100, 100) for name in COLLECTIVES}] * 3
    )


@pytest.mark.parametrize("name", COLLECTIVES)
def test_the_check_sees_a_rank_that_gives_other_data(name):
    def body(group):
        if group.rank == 0:
            measuring._pattern = lambda *arguments: Pattern(*arguments[:3], seed=99)
        return running.run(group, read_options(name, 4096, "float", "sum", 0, None, **ONCE)).results[0]

    row = on_ranks(2, body)[0]
    assert min(row.out_of_place.wrong, row.in_place.wrong) > 400


@pytest.mark.parametrize("op", OPS)
def test_patterns_are_exact_on_many_ranks(op):
    pattern = Pattern("int8", op, 300, 0)
    columns = np.array([pattern.of_rank(rank)[:200] for rank in range(300)]).T.tolist()
    fold = {"sum": sum, "prod": prod, "max": max, "min": min, "avg": lambda c: int(Fraction(sum(c), 300))}[op]
    assert pattern.reduced[:200].tolist() == [fold(column) for column in columns]


def test_sizes_step_as_in_nccl_tests():
    assert stepped_sizes(None, None, "1M", 1) == [32 << 20]
    assert stepped_sizes("8", "3M", "1M", 1) == [8, 8 + 2**20, 8 + 2**21]
    assert stepped_sizes("8", "1K", "1M", 8) == [8, 64, 512]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("-g 8", "Each process is one rank"),
        ("--cudagraph=4", "about GPUs"),
        ("-q", "no option '-q'"),
        ("-b 2M -e 1M", "above the last"),
        ("-b lots", "not a size"),
        ("-d f8e4m3", "unknown datatype"),
        ("-n 0", "iters"),
        ("--ranks 0", "ranks"),
        ("--ranks 1 -r 1", "ranks are 0 to 0"),
        ("--ranks 1 -b 100T", "Lower -e"),
    ],
)
def test_bad_flags_are_refused(flags, words):
    done = CliRunner().invoke(app, ["bench", "reduce", *flags.split()])
    assert (done.exit_code, words in done.output) == (2, True), done.output


def test_the_table_is_read_back_and_never_judged_as_nccl(tmp_path):
    done = run("bench", "all_gather", "-b", "8K", "--maxbytes=32M", "-f64", "-g1", "-t", "1", "-n", "1")
    assert (done.returncode, done.stderr) == (0, "")
    (tmp_path / "run.txt").write_text(done.stdout)
    (table,) = [fact for fact in rw.parse(tmp_path)[0].facts if isinstance(fact, Benchmark)]
    assert (table.collectives, table.ranks, table.transport) == (("all_gather",), 2, "shm")
    assert [(row.size_bytes, row.wrong) for row in table.rows] == [(2**13, 0), (2**19, 0), (2**25, 0)]

    pasted = done.stdout[done.stdout.index("# railwright on") :]
    for text in (done.stdout, pasted):
        (tmp_path / "run.txt").write_text(text)
        diagnosis = rw.diagnose(tmp_path, node="dgx-h100")
        assert (diagnosis.findings, diagnosis.verdict) == ((), "incomplete")
        with pytest.raises(rw.InputError, match="railwright on host memory"):
            rw.calibrate(rw.load_cluster({"nodes": 2, "node": "dgx-h100"}), tmp_path / "out", paths=tmp_path)


@needs("mpiexec.mpich")
def test_under_a_launcher_rank_0_alone_prints():
    command = [*MPIRUNS[1], "-n", "3", *BENCH, "broadcast", "-e", "64", "-r", "all", "--json"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
    said = json.loads(done.stdout)
    assert (said["ranks"], said["wrong"], [row["root"] for row in said["results"]]) == (3, 0, [0, 1, 2])


def test_a_wrong_result_is_exit_1_and_a_finding(tmp_path, monkeypatch):
    # Only this process, which is rank 0, takes other data.
    monkeypatch.setattr(measuring, "_pattern", lambda *arguments: Pattern(*arguments[:3], seed=99))
    done = CliRunner().invoke(app, ["bench", "all_reduce", "-e", "4K"])
    assert (done.exit_code, "FAILED" in done.output) == (1, True)
    (tmp_path / "run.txt").write_text(done.output)
    (finding,) = rw.diagnose(tmp_path).findings
    assert (finding.rule, "NCCL" in finding.fix) == ("speed.wrong-results", False)


def test_a_rank_that_never_comes_is_exit_1(tmp_path, monkeypatch):
    for name, value in {"RANK": "0", "WORLD_SIZE": "2", "RAILWRIGHT_STORE": str(tmp_path)}.items():
        monkeypatch.setenv(name, value)
    done = CliRunner().invoke(app, ["bench", "all_reduce", "-T", "0.1"])
    assert (done.exit_code, "Rank 1 did not join" in done.output) == (1, True)


def test_a_run_over_a_shaped_link_is_judged_and_fitted_as_tcp(tmp_path):
    require("tc")
    rank = "RANK={0} WORLD_SIZE=2 RAILWRIGHT_HOST=node{0} RAILWRIGHT_STORE=. RAILWRIGHT_TRANSPORT=tcp "
    command = join([*BENCH, "all_reduce", "-b", "2M", "-e", "32M", "-f", "4", "-n1", "-w0", "-c0"])
    with Machine() as machine:
        machine.run("tc qdisc add dev lo root tbf rate 2gbit burst 256k latency 50ms")
        machine.run(f"cd {tmp_path}; {rank.format(1)} {command} & {rank.format(0)} {command} > run.txt; wait")

    def cluster(speed):
        node = {"preset": "cpu-hpc", "nic_speed": speed}
        return rw.load_cluster({"nodes": 4, "node": node, "fabric": {"transport": "tcp"}})

    # The link gives each way 1 Gb/s. Both files are far from that, so no verdict turns on a busy machine.
    verdicts = [rw.diagnose(tmp_path / "run.txt", cluster=cluster(s)).verdict for s in ("10Mbps", "10Gbps")]
    assert verdicts == ["clean", "suspect"]
    fitted = rw.calibrate(cluster("2Gbps"), tmp_path / "out", paths=tmp_path / "run.txt", workers=1)
    assert "railwright over TCP" in " ".join(fitted.notes)
