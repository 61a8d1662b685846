"""Real agents and a real controller change the knobs of the simulated cluster, and see what comes of it."""

import json
import subprocess
import sys
from contextlib import ExitStack

from railwright.watch.actions.nics import present_knobs
from railwright.watch.actions.sources import read_knobs
from railwright.watch.simulated.cluster import SimulatedCluster
from tests.watch.services import agent, controller, until

TIMING = ("--interval", "0.1", "--window", "0.8", "--lease", "20")
BAD = {"rp_time_reset": 10_000}
# The simulated counters move in fits on a busy machine. The harm that is to be seen is over 70%.
PACE = ("--observe", "1.5", "--jitter", "0.3", "--tolerance", "0.4")


def command(*words, code=0):
    done = subprocess.run(
        [sys.executable, "-m", "railwright", *map(str, words)], capture_output=True, text=True, check=False
    )
    print(done.stdout, done.stderr)
    assert done.returncode == code
    return done.stdout


def test_tuning_mends_bad_settings_and_a_harmful_rollout_is_undone(tmp_path):
    cluster = SimulatedCluster(tmp_path / "sys", hosts=4)
    cluster.set_knobs(**BAD)
    (file := tmp_path / "cluster.yaml").write_text("nodes: 4\nnode: {preset: dgx-h100, nic_speed: 100Gbps}")

    def held(names):
        return [present_knobs(cluster.sysfs(host), list(names)) for host in cluster.hosts]

    with ExitStack() as stack:
        leader = stack.enter_context(controller(tmp_path / "state", *TIMING))
        for host in cluster.hosts:
            options = ("--apply", "--state", tmp_path / host)
            stack.enter_context(agent(leader.address, host, cluster.sysfs(host), *options, interval_s=0.1))
        stack.enter_context(cluster.running())
        leader.status_once(lambda status: len(status["hosts"]) == 4)
        until(lambda: leader.operate("settings")["knobs"])
        there = ("--controller", leader.address)

        search = ("--trials", 2, "--seeds", 2, "--observe", 0.5, "--out", tmp_path / "out", "--json")
        found = json.loads(command("tune", "congestion", file, *there, *search))
        assert found["baseline"]["settings"]["rp_time_reset"] == BAD["rp_time_reset"]
        assert found["best"]["time_us"] < found["baseline"]["time_us"] / 1.2
        until(lambda: held(BAD) == [BAD] * 4, "the end of the last trial")

        tuned = read_knobs(overlay := tmp_path / "out/congestion.yaml").knobs
        assert ", done: " in command("rollout", overlay, *there, *PACE)
        assert held(tuned) == [tuned] * 4

        (harm := tmp_path / "harm.yaml").write_text(
            "fabric:\n  qos: {ecn: {kmin: 1KB}}\n"
            "  dcqcn: {rp_time_reset: 100000, rp_rate_to_set_on_first_cnp: 1000}"
        )
        said = command("rollout", harm, *there, *PACE, code=1)
        assert "not the agents' to set" in said
        assert ", rolled back: Bandwidth changed by -" in said
        log = [entry["action"] for entry in leader.operate("actions")["actions"]]
        assert log[-3:] == ["rollout", "rollout canary", "rollout rolled back"]
        until(lambda: held(tuned) == [tuned] * 4, "the way back")
