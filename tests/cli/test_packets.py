import json
import signal
from itertools import islice

import pytest

from tests import helpers
from tests.forked import run, run_json
from tests.helpers import EXAMPLES, started

INCAST = ["simulate", "flows", EXAMPLES / "packet/incast.yaml", EXAMPLES / "packet/incast.csv"]
PACKET = ["--engine", "packet"]


def test_the_json_has_the_promised_keys():
    found = run_json(*INCAST, *PACKET)
    assert found["counters"].keys() >= {"drops", "pfc_pauses", "ecn_marks", "peak_queue_bytes", "data_hops"}
    assert [flow["src"] for flow in found["flows"]] == list(range(1, 16))
    assert found["percentiles_us"]["max"] == max(flow["finish_us"] for flow in found["flows"])


def test_variants_are_the_runs_that_set_would_give(tmp_path):
    varied = run_json(*INCAST, *PACKET, "--vary", "fabric.qos.ecn={kmin: 1KB},{kmin: 1MB}", "--out", tmp_path)
    alone = helpers.run_json(*INCAST, *PACKET, "--set", "fabric.qos.ecn.kmin=1MB")
    assert varied["variants"][1] == {"name": "qos.ecn={kmin: 1MB}"} | alone
    assert varied["variants"][0]["counters"] != alone["counters"]
    assert (tmp_path / "2-qos.ecn-kmin-1MB" / "ports.csv").exists()


@pytest.mark.parametrize(
    ("arguments", "outcome"),
    [(["--until", "50us"], "stopped"), (["--set", "faults=[{stalled: node1/nic0}]"], "stuck")],
)
@pytest.mark.parametrize(
    "command", [INCAST, ["simulate", "collective", INCAST[2], "-b", "4M"]], ids=["flows", "collective"]
)
def test_a_run_that_does_not_complete_exits_with_1(command, arguments, outcome):
    as_json, as_text = (run(*command, *PACKET, *arguments, *more) for more in (["--json"], []))
    assert (as_json.returncode, as_text.returncode) == (1, 1)
    assert json.loads(as_json.stdout)["outcome"] == outcome
    assert f"{outcome.capitalize()} at" in as_text.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--until", "1ms"], "--until: is only for the packet engine"),
        (["--until", "0s"], "--until: is only for the packet engine"),
        ([*PACKET, "--pcap", "leaf0:p1"], "--pcap: needs a folder"),
        ([*PACKET, "--vary", "fabric.mtu"], "is not a key and its values"),
        ([*PACKET, "--vary", "fabric.mtu=1024,7"], "--vary: fabric.mtu"),
        ([*PACKET, "--vary", "nodes=16", "--set", "fabric.mtu=7"], "--set: fabric.mtu"),
    ],
)
def test_bad_options(arguments, message):
    done = run(*INCAST, *arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


@pytest.mark.parametrize("kind", ["flows", "collective"])
def test_a_long_run_says_so_and_gives_partial_results_on_ctrl_c(kind, tmp_path):
    (tmp_path / "f.csv").write_text("src,dst,size_bytes\n1,0,1MB\n2,3,500TB\n")
    what = [tmp_path / "f.csv"] if kind == "flows" else ["all_gather", "-b", "1M", "-e", "64T", "-f", 2**23]
    with started("simulate", kind, INCAST[2], *what, *PACKET, "--json", talkative=True) as process:
        lines = islice(process.stderr, 100)
        assert "hours" in next(line for line in lines if not line.endswith("%\n"))
        for _ in range(2):  # by the second, the small message has long arrived
            assert any(line.startswith("Simulating packets") for line in lines)
        process.send_signal(signal.SIGINT)
        found = json.loads(process.stdout.read())
    assert (process.returncode, found["outcome"]) == (1, "interrupted")
    times_us = (
        [row["finish_us"] for row in found["flows"]]
        if kind == "flows"
        else [row["time_us"] for row in found["results"]]
    )
    assert times_us[0] > 0
    assert times_us[1] is None
