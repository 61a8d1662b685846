"""The actions' decisions, and their input. No process runs here."""

import asyncio
import json
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from railwright.errors import InputError
from railwright.watch.actions.congestion import congested_share, next_level
from railwright.watch.actions.hooks import run_hook
from railwright.watch.actions.judging import choose_canaries, judge, typical_rate
from railwright.watch.actions.policy import Congestion, Hook, Quarantine, load_policy
from railwright.watch.actions.probes import may_probe
from railwright.watch.actions.rollout import Measured, Pace, Rollout, advance
from railwright.watch.actions.sources import read_knobs
from railwright.watch.actions.standing import (
    Call,
    Failure,
    Hold,
    Standing,
    calls_between,
    cooled,
    with_failures,
)
from railwright.watch.actions.testimony import weigh
from railwright.watch.actions.versions import Applied, Version
from tests.watch.scene import Scene

EXAMPLE = Path(__file__).parents[2] / "examples/watch/policy.yaml"


def rates(*gbs):
    return {f"n{i}": each * 1e9 for i, each in enumerate(gbs)}


def test_the_example_policy_shows_the_defaults_and_without_it_all_is_off():
    on, off = load_policy(EXAMPLE).model_dump(), load_policy(None).model_dump()
    for name in ("fence", "job_fence", "quarantine", "membership", "congestion"):
        assert (on[name].pop("enabled"), off[name].pop("enabled")) == (True, False)
    assert on == off


def test_every_mistake_in_a_policy_is_told_at_its_line(tmp_path):
    lines = (
        "version: 2",
        "fense: {enabled: true}",
        "quarantine: {failures: 2}",
        "congestion: {enabled: true, hold: soon}",
        "hooks:",
        "  - {when: fenced, command: 'drain {host}'}",
        "  - {when: fenced, command: [no-such-program]}",
        "  - {when: fenced, command: ['true', '{node}']}",
        "  - {when: broken, command: ['true']}",
    )
    (path := tmp_path / "p.yaml").write_text("\n".join(lines))
    with pytest.raises(InputError) as caught:
        load_policy(path)
    assert sorted(int(each.where.split(":")[1]) for each in caught.value.problems) == [1, 2, 3, 4, 6, 7, 8, 9]
    assert "'fence'" in str(caught.value)
    path.write_text("version: 1\njob_fence: {enabled: true}")
    with pytest.raises(InputError, match=r"p.yaml:2.*membership"):
        load_policy(path)


@pytest.mark.parametrize(
    ("said", "is_gone"),
    [
        ("silent silent silent", True),
        ("silent silent unknown", True),
        ("silent silent up", False),
        ("silent silent answered", False),
        ("silent unknown unknown", False),
        ("silent", False),
        ("", False),
    ],
)
def test_one_peer_that_reaches_a_host_saves_it(said, is_gone):
    outcomes = {f"n{i}": each for i, each in enumerate(said.split())}
    assert weigh(outcomes, len(outcomes)).is_good == is_gone


def test_only_plain_addresses_of_hosts_may_be_probed():
    assert may_probe("127.0.0.1", "127.0.0.1")
    assert may_probe("192.0.2.7", "192.0.2.1")
    assert not may_probe("192.0.2.7", "127.0.0.1")
    for address in ("127.0.0.1", "169.254.0.1", "fe80::1", "224.0.0.1", "0.0.0.0", "name.invalid", ""):
        assert not may_probe(address, "192.0.2.1")


def test_quarantine_takes_repeated_failures_has_a_cap_and_cools_down():
    policy = Quarantine(enabled=True, failures=2, within="100s", cool_down="50s")

    def fail(standing, host, alert, now):
        return with_failures(standing, [Failure(host, alert, "host.xid", now)], policy, 20, now)

    standing = Standing()
    for alert, now in (("a", 0), ("a", 1), ("b", 101)):  # the same alert, and then one too late
        standing, entries = fail(standing, "n0", alert, now)
        assert not entries
    standing, _ = fail(standing, "n0", "c", 110)
    assert standing.quarantined["n0"].until == 160
    standing, entries = fail(fail(standing, "n1", "d", 111)[0], "n1", "e", 112)
    assert [entry.action for entry in entries] == ["spare"]
    assert list(cooled(standing, frozenset(), 159)[0].quarantined) == ["n0"]
    assert cooled(standing, frozenset({"n0"}), 161)[0].quarantined
    assert not cooled(standing, frozenset(), 161)[0].quarantined
    assert fail(standing, "n0", "f", 150)[0].quarantined["n0"].until == 200


def test_a_host_is_restored_only_when_nothing_holds_it():
    held = {"n0": Hold("", 0)}
    assert calls_between(Standing(held, held), Standing({}, held)) == []
    assert [call.event for call in calls_between(Standing({}, held), Standing())] == ["restored"]


def test_hooks_get_no_hostile_word_and_no_more_than_their_time(tmp_path):
    def run(code, host="n0", timeout="60s"):
        command = [sys.executable, "-S", "-c", code, "NodeName={host}", "{reason}"]
        hook = Hook(when="fenced", command=command, timeout=timeout)
        return asyncio.run(run_hook(hook, Call("fenced", host, "-x $(id) {host}\n'")))

    note = f"import sys, json; json.dump(sys.argv[1:], open({str(tmp_path / 'words')!r}, 'w'))"
    for host in ("-rf", "n[0-9]", "a,b", "all", "a b", "a;b", "../a", "a\n", "$(id)"):
        assert "was not run" in run(note, host)
    assert not (tmp_path / "words").exists()
    assert run(note) == "succeeded"
    assert json.loads((tmp_path / "words").read_text()) == ["NodeName=n0", "railwright: -x id host"]
    assert run("import sys; sys.exit('no such node')") == "exited with 1: no such node"
    assert "was killed" in run("import time; time.sleep(600)", timeout="50ms")


def test_the_congestion_level_rises_at_once_and_falls_late():
    policy, scene = Congestion(enabled=True, hold="3s"), Scene()
    scene.run(
        11, {"node0/mlx5_0/rx_prio3_pause_duration": 50_000, "node1/mlx5_0/rx_prio3_pause_duration": 99}
    )
    assert congested_share(scene.monitor.table, policy) == 1 / 8
    level, calm_s, seen = "low", 0, ""
    for now_s, share in enumerate((0.09, 0.3, 0.2, 0.29, 0.16, 0.16, 0.1, 0.1, 0.1, 0, 0.06, 0, 0, 0)):
        level, calm_s = next_level(level, calm_s, share, now_s, policy)
        seen += level[0]
    assert seen == "lhhhhhhhmmmmml"


@pytest.mark.parametrize(
    ("after", "is_good", "says"),
    [
        ((9.5, 10, 10, 10), True, "-5%"),
        ((15, 10, 10, 10), True, "+50%"),
        ((8, 10, 10, 10), False, "-20%"),
        ((7, 7, 7, 7), False, "cannot be told from harm"),
        ((10, 14, 14, 14), False, "falls behind"),
        ((16, 8, 8, 8), False, "starving"),
        ((30, 8, 8, 8), True, "+200%"),
    ],
)
def test_a_canary_is_judged_against_its_past_and_against_the_others(after, is_good, says):
    verdict = judge(rates(10, 10, 10, 10), rates(*after), ["n0"], 0.1)
    assert (verdict.is_good, says in verdict.reason) == (is_good, True)


def test_idle_hosts_prove_nothing_and_starved_ones_count():
    assert not judge(rates(0, 10), rates(10, 10), ["n0"], 0.1).is_good
    assert not judge(rates(10, 0), rates(5, 10), ["n0", "n1"], 0.1).is_good
    before = rates(0, 0.1, 10, 0)
    assert {choose_canaries(str(version), before, before, 0.05)[0] for version in range(20)} == {"n2"}
    assert typical_rate(rates(9, 9), rates(20, 0)) < typical_rate(rates(9, 9), rates(9, 9))


def test_the_course_of_a_rollout():
    start = Rollout(number=1, new=Version(id="1-a", knobs={"rp_gd": 10}), phase="baseline", pace=Pace())
    idle, working = Measured(rates(0, 0)), Measured(rates(10, 10))
    old, new = (dict.fromkeys(idle.rates, Applied(running=each, nics=1)) for each in ("", "1-a"))
    assert advance(start, old, idle, 100, 70) is start
    assert "idle" in advance(start, old, idle, 700, 70).reason
    canary = advance(start, old, working, 100, 70)
    assert len(canary.hosts) == 1
    failed = dict.fromkeys(old, Applied(failed="1-a", error="no way"))
    without_nics = dict.fromkeys(old, Applied(running="1-a"))
    for live, says in ((old, "in time"), ({}, "silent"), (failed, "no way"), (without_nics, "NIC")):
        after = advance(canary, live, None, 700, 70)
        assert (after.phase, after.good.id, says in after.reason) == ("rolled back", "", True)
    everywhere = advance(canary, new, working, 100, 70)
    assert advance(everywhere, new, Measured(rates(10, 5)), 100, 70).phase == "rolled back"
    assert advance(everywhere, new, working, 100, 70).good == start.new
    unjudged = advance(replace(start, pace=Pace(allow_idle=True)), old, idle, 100, 70)
    assert "not judged" in advance(unjudged, new, idle, 100, 70).reason


def test_knobs_come_from_a_cluster_file_or_an_overlay(tmp_path):
    path = tmp_path / "f.yaml"
    path.write_text("nodes: 2\nnode: dgx-h100\nfabric: {transport: roce, dcqcn: {rp_ai_rate: 5}}")
    assert read_knobs(path).knobs == {"rp_ai_rate": 5}
    path.write_text("fabric.dcqcn.rp_gd: 10\nfabric: {mtu: 1024, qos: {ecn: {pmax: 0.1}}}")
    source = read_knobs(path)
    assert source.knobs == {"rp_gd": 10}
    assert ("ECN" in source.notes[0], "fabric.mtu" in source.notes[1]) == (True, True)
    path.write_text("fabric:\n  dcqcn:\n    rp_gd: 99\n    rp_ai_rat: 1")
    with pytest.raises(InputError, match=r"(?s)f.yaml:3.*f.yaml:4.*rp_ai_rate"):
        read_knobs(path)
    path.write_text("fabric: {qos: {ecn: {pmax: 0.1}}}")
    with pytest.raises(InputError, match="not the agents' to set"):
        read_knobs(path)
