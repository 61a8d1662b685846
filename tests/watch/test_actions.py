"""Actions in a real leader with a real store: first on a clock that the test turns, and then as processes."""

import asyncio
import json
import re
import socket
import sys
import time
from contextlib import ExitStack, contextmanager
from itertools import chain

import pytest
from typer.testing import CliRunner

from railwright.cli import app
from railwright.errors import InputError
from railwright.watch.actions.keeper import Keeper
from railwright.watch.actions.ledger import MOST_ENTRIES, Entry, Ledger
from railwright.watch.actions.parts import acting
from railwright.watch.actions.versions import Wanted
from railwright.watch.agent.duty import AgentOptions
from railwright.watch.agent.reporter import Reporter
from railwright.watch.leader import Leader
from railwright.watch.options import ControllerOptions
from railwright.watch.plane.client import Upstream
from railwright.watch.plane.sqlite import SqliteStore
from railwright.watch.plane.store import Deposed
from railwright.watch.wire.watch_pb2 import Rank
from tests.watch.services import QUICK, agent, controller, until

ALL_ON = """version: 1
fence: {enabled: true, cap: 25%}
membership: {enabled: true}
job_fence: {enabled: true}
quarantine: {enabled: true, failures: 2}
"""


class Stage:
    """Eight hosts that run one job. In place of probing they say what the test wants."""

    def __init__(self, folder, policy=ALL_ON):
        (path := folder / "policy.yaml").write_text(policy)
        self.options, self.store = ControllerOptions(folder, "", policy=path), SqliteStore(folder)
        self.reporters = {f"n{i}": Reporter(f"n{i}") for i in range(8)}
        self.silent, self.outcomes, self.states, self.keepers = set(), {}, {}, {}

    async def elect(self):
        stored = await self.store.load()
        self.leader = Leader(self.options, self.store, await self.store.campaign(), stored)
        self.now_s = time.monotonic()
        self.leader.parts += acting(self.options)(self.leader, stored)
        return self

    def notice(self, host, topic):
        return json.loads(self.leader.notices.of(host).topics.get(topic, "null"))

    async def run(self, ticks):
        for _ in range(ticks):
            self.now_s += 1
            for rank, (host, reporter) in enumerate(self.reporters.items()):
                if host in self.silent:
                    continue
                probes = (self.notice(host, "probes") or {}).get("probes", {})
                assert all(each["port"] == 2000 + int(each["host"][1]) for each in probes.values())
                said = {key: self.outcomes.get(each["host"], "answered") for key, each in probes.items()}
                seen = {"address": "127.0.0.1", "port": 2000 + rank, "outcomes": said}
                reporter.set_answer("probes", json.dumps(seen).encode())
                if keeper := self.keepers.get(host):
                    wanted = self.notice(host, "settings")
                    applied = keeper.follow(wanted and Wanted(**wanted))
                    reporter.set_answer("settings", applied.model_dump_json().encode())
                reporter.must_be_whole = True
                report, waiting_s = reporter.report(), 9 if self.states else 0
                state = self.states.get(host, Rank.RUNNING)
                report.ranks.add(job="j", rank=rank, size=8, state=state, steps=5, waiting_s=waiting_s, pid=9)
                self.leader.monitor.take(report, self.now_s)
            await self.leader.tick(self.now_s)
        return self.leader.status()

    async def log(self):
        found = await self.leader.operate("actions", {"last": 1000})
        return "\n".join(f"{each['action']} {each['subject']}: {each['reason']}" for each in found["actions"])


def staged(test):
    return lambda tmp_path: asyncio.run(test(tmp_path))


@staged
async def test_without_a_policy_nothing_is_done(tmp_path):
    stage = await Stage(tmp_path, "version: 1").elect()
    for _ in range(3):
        stage.silent, stage.states = set(), {}
        await stage.run(60)
        stage.silent, stage.outcomes, stage.states = {"n2"}, {"n2": "silent"}, {"n3": Rank.STOPPED}
        assert (await stage.run(20))["alerts"]
    assert (await stage.log(), dict(stage.leader.notices.of("n0").topics)) == ("", {})


@staged
async def test_a_dead_host_is_fenced_by_the_next_leader_and_quarantined_when_it_fails_again(tmp_path):
    stage = await Stage(tmp_path).elect()
    assert (await stage.run(5))["fenceable"] == 8
    assert stage.notice("n0", "job/j")["ranks"] == list(range(8))
    stage.silent, stage.outcomes = {"n2"}, {"n2": "silent"}
    await stage.elect()
    assert (await stage.run(14))["fenced"] == ["n2"]
    await stage.elect()
    shrunk = {"generation": 2, "ranks": [0, 1, 3, 4, 5, 6, 7], "fenced_hosts": ["n2"], "fenced_ranks": [2]}
    shrunk["quarantined_ranks"] = []
    assert stage.notice("n0", "job/j") == shrunk
    assert ((await stage.run(40))["fenced"], stage.notice("n0", "job/j")) == (["n2"], shrunk)
    stage.silent = set()
    assert (await stage.run(5))["fenced"] == ["n2"]
    status = await stage.run(10)
    assert (status["fenced"], status["quarantined"]) == ([], [])
    assert stage.notice("n2", "job/j")["generation"] == 3
    stage.silent = {"n2"}
    assert (await stage.run(14))["quarantined"] == ["n2"]
    assert stage.notice("n0", "job/j")["quarantined_ranks"] == [2]


@staged
async def test_who_is_not_fenced(tmp_path):
    stage = await Stage(tmp_path).elect()
    stage.outcomes = {"n7": "silent"}  # as behind a firewall
    await stage.run(5)
    for hosts, outcome, why in (
        ({"n7"}, "silent", "ever reached it"),
        ({"n1"}, "answered", "Only the controller"),
        ({"n2"}, "up", "Only its agent"),
        ({"n3", "n4", "n5"}, "silent", "partition"),
    ):
        stage.silent, stage.outcomes = hosts, dict.fromkeys(hosts | {"n7"}, outcome) | {"n7": "silent"}
        assert (await stage.run(40))["fenced"] == []
        assert (await stage.log()).count(why) == len(hosts)


@staged
async def test_a_host_leaves_a_job_that_waits_for_it_and_comes_back(tmp_path):
    stage = await Stage(tmp_path).elect()
    await stage.run(3)
    stage.states = {"n3": Rank.STOPPED}
    status = await stage.run(4)
    assert (status["fenced"], stage.notice("n0", "job/j")["fenced_hosts"]) == ([], ["n3"])
    stage.states |= {"n4": Rank.DEAD, "n5": Rank.DEAD}
    await stage.run(4)
    assert stage.notice("n0", "job/j")["fenced_ranks"] == [3]
    assert (await stage.log()).count("may lose 2 hosts of 8") == 1
    stage.states = {}
    await stage.run(2)
    assert stage.notice("n3", "job/j")["ranks"] == list(range(8))
    stage.states = dict.fromkeys(stage.reporters, Rank.FINISHED)
    await stage.run(2)
    assert stage.notice("n3", "job/j") is None


@staged
async def test_a_rollout_is_spread_out_and_outlasts_its_leader_but_a_trial_ends_by_itself(tmp_path):
    stage = await Stage(tmp_path, "version: 1").elect()
    stage.keepers = {
        host: Keeper(AgentOptions(Upstream("127.0.0.1:0"), host, tmp_path / "sys", tmp_path / host))
        for host in stage.reporters
    }

    async def until_phase(phase):
        counts = []
        while (await stage.run(1))["rollout"]["phase"] != phase:
            counts.append(len(list(tmp_path.glob("n?/files/j/a.csv"))))
            assert len(counts) < 200, await stage.log()
        return counts

    await stage.run(2)
    asked = {"files": {"j": {"a.csv": "1"}}, "allow_idle": True, "observe_s": 3, "jitter_s": 30}
    await stage.leader.operate("rollout", asked)
    with pytest.raises(InputError, match="under way"):
        await stage.leader.operate("trial", {})
    assert set(await until_phase("canary")) == {0}
    await stage.elect()
    assert max(await until_phase("all")) == 1
    await stage.elect()
    counts = await until_phase("done")
    assert (counts == sorted(counts), len(set(counts)) > 2, counts[-1]) == (True, True, 8)

    await stage.leader.operate("trial", {})
    assert stage.notice("n0", "settings")["unconfirmed"].startswith("2-")
    await until_phase("tried")
    await stage.run(2)
    assert (await stage.leader.operate("settings", {}))["hosts_on_good"] == 8

    stage.keepers["n0"] = Keeper(AgentOptions(Upstream("127.0.0.1:0"), "n0", tmp_path / "sys"))
    await stage.leader.operate("rollout", asked | {"files": {"j": {"a.csv": "2"}}})
    await until_phase("rolled back")
    assert "n0 said: its agent runs without --state" in await stage.log()
    await stage.run(2)
    assert [path.read_text() for path in tmp_path.glob("n?/files/j/a.csv")] == ["1"] * 8


@staged
async def test_nothing_takes_effect_that_the_store_refuses(tmp_path):
    stage = await Stage(tmp_path).elect()
    await stage.run(5)
    for verb, bad in (("quarantine", {"hosts": "n0"}), ("rollout", {"knobs": {"rp_gd": 1}}), ("rollout", {})):
        with pytest.raises(InputError):
            await stage.leader.operate(verb, bad)
    await stage.store._transact(lambda database: database.execute("PRAGMA query_only=ON"))
    before = stage.leader.notices.of("n0")
    for verb, arguments in (("quarantine", {"hosts": ["n0"]}), ("trial", {"knobs": {"rp_gd": 10}})):
        with pytest.raises(Deposed):
            await stage.leader.operate(verb, arguments)
    stage.states = {"n3": Rank.STOPPED}
    with pytest.raises(Deposed):
        await stage.run(4)
    status = stage.leader.status()
    assert (status["quarantined"], status["rollout"], stage.leader.notices.of("n0")) == ([], None, before)


@staged
async def test_the_log_is_bounded(tmp_path):
    ledger = Ledger(store := SqliteStore(tmp_path), {})
    for _ in range(40):
        await ledger.write({}, [Entry("fence", "n0", "why " * 1000)] * 200)
    entries = Ledger(store, await store.load()).entries
    assert (len(entries), entries[-1].number, entries) == (MOST_ENTRIES, 1200, ledger.entries)


@contextmanager
def black_hole(port):
    """A port of loopback that neither accepts nor refuses, like one of a dead host: its queue is full."""
    with socket.create_server(("127.0.0.1", port), backlog=0), socket.create_connection(("127.0.0.1", port)):
        yield


def test_real_agents_bear_witness_and_operators_act(tmp_path):
    note = "import sys; print(*sys.argv[2:], file=open(sys.argv[1], 'a'))"
    hook = [sys.executable, "-S", "-c", note, str(calls := tmp_path / "calls"), "{event}", "{host}"]
    policy = {
        "version": 1,
        "fence": {"enabled": True, "timeout": "1s"},
        "congestion": {"enabled": True},
        "hooks": [{"when": ["fenced", "quarantined", "restored"], "command": hook}],
    }
    (tmp_path / "policy.yaml").write_text(json.dumps(policy))
    (topology := tmp_path / "topology.xml").write_text("<system/>\n")
    (tmp_path / "sys").mkdir()
    with ExitStack() as stack:
        leader = stack.enter_context(
            controller(tmp_path, *QUICK, "--window", 0.4, "--policy", tmp_path / "policy.yaml")
        )
        agents = [
            stack.enter_context(
                agent(leader.address, f"n{i}", tmp_path / "sys", "--state", tmp_path / f"n{i}")
            )
            for i in range(3)
        ]

        def command(*words, code=0):
            done = CliRunner().invoke(app, [*map(str, words), "--controller", leader.address])
            assert done.exit_code == code, done.output
            return done.output

        leader.status_once(lambda status: status["fenceable"] == 3)
        assert command("congestion") == "low\n"
        pace = ("--observe", 0, "--jitter", 0, "--allow-idle")
        assert "not judged" in command("rollout", "--job", "llama", "--job-file", topology, *pace)
        assert {(tmp_path / f"n{i}/files/llama/topology.xml").read_text() for i in range(3)} == {
            "<system/>\n"
        }
        assert "3 of 3 hosts run version 1" in command("rollout")
        refused = {"--canary": "90%", "--tolerance": 2, "--observe": "2d", "--jitter": "2d", "--patience": 0}
        said = command("rollout", "--reset", *chain(*refused.items()), code=2)
        said += command("quarantine", "n0", "--cool-down", 0, "--reason", "x" * 501, code=2)
        assert set(re.findall(r"(--[a-z-]+): ", said)) == {*refused, "--cool-down", "--reason"}

        port = int(agents[2].logged(r"Answering probes on 127.0.0.1 port (\d+)")[1])
        agents[2].process.kill()
        leader.logged("spare n2: Its peers reach it")
        with black_hole(port):
            leader.status_once(lambda status: status["fenced"] == ["n2"])

        assert "never reported" in command("quarantine", "n[0-1]", "x;\x1bc", "--reason", "new\nfirmware")
        assert "neither fenced nor" in command("release", "n7", code=2)
        command("release", "n0")
        expected = ["fenced n2", "quarantined n0", "quarantined n1", "restored n0"]
        until(lambda: calls.exists() and calls.read_text().splitlines() == expected, "the hooks")
        until(lambda: "was not run" in command("actions"))
        print(log := command("actions"))
        assert re.search(r"fence n2: .* n\[0-1] cannot reach it", log)
        assert "\x1b" not in log + leader.log
