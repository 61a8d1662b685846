"""An agent's side of rollouts, on a folder that stands in for /sys."""

import asyncio
from dataclasses import replace

import pytest

from railwright.watch.actions.duties import Settings
from railwright.watch.actions.keeper import Keeper
from railwright.watch.actions.versions import Version, Wanted
from railwright.watch.agent.duty import AgentOptions
from railwright.watch.agent.reporter import Reporter
from railwright.watch.plane.client import Upstream
from railwright.watch.simulated.folders import NicFolder
from railwright.watch.simulated.runs import rates_of
from tests.watch.services import until

ONE = Version(id="1", knobs={"rp_ai_rate": 40}, files={"llama": {"topology.xml": "<system/>"}})
TWO = Version(
    id="2", knobs={"rp_ai_rate": 80, "np_min_time_between_cnps": 9}, files={"gpt": {"nccl_tuner.csv": "x"}}
)
TRYING = Wanted(good="1", unconfirmed="2", keep_s=600, versions=(ONE, TWO))


@pytest.fixture
def host(tmp_path):
    nics = [NicFolder(tmp_path / "sys", number, rates_of(2, (), (), 0).names) for number in range(2)]
    nics[1].set_knobs({"rp_ai_rate": 7})
    options = AgentOptions(
        Upstream("127.0.0.1:0"), "n0", tmp_path / "sys", tmp_path / "state", may_apply=True
    )
    return options, lambda: [dict(nic.knobs()) for nic in nics]


def files(options):
    return [f"{path.parent.name}/{path.name}" for path in (options.state / "files").glob("*/*")]


def test_a_restart_keeps_the_good_version_and_the_way_back(host):
    options, held = host
    assert Keeper(options).follow(TRYING).running == "2"
    assert (held(), files(options)) == ([TWO.knobs] * 2, ["gpt/nccl_tuner.csv"])
    restarted = Keeper(options)
    assert restarted.follow(None).running == "1"
    assert (held(), files(options)) == ([ONE.knobs] * 2, ["llama/topology.xml"])
    restarted.follow(Wanted(good="3", versions=(Version(id="3"),)))
    assert (held(), files(options)) == ([{}, {"rp_ai_rate": 7}], [])
    assert len(list(options.state.glob(".files*"))) == 1


def test_nothing_changes_without_leave_or_beyond_sysfs(host, tmp_path):
    options, held = host
    before, wanted = held(), Wanted(good="", unconfirmed="2", versions=(TWO,))
    for changed, says in (({"may_apply": False}, "--apply"), ({"state": None}, "--state")):
        applied = Keeper(replace(options, **changed)).follow(wanted)
        assert (applied.failed, says in applied.error, held()) == ("2", True, before)
    (outside := tmp_path / "outside").write_text("4\n")
    (knob := options.sysfs / "class/net/rdma1/ecn/roce_np/min_time_between_cnps").unlink()
    knob.symlink_to(outside)
    applied = Keeper(options).follow(wanted)
    assert (applied.failed, applied.running, outside.read_text(), held()) == ("2", "", "4\n", before)


def test_a_version_that_fails_half_way_is_undone(host):
    options, held = host
    (options.state / "files/mine").mkdir(parents=True)
    before = held()
    assert Keeper(options).follow(Wanted(good="", unconfirmed="2", versions=(TWO,))).failed == "2"
    assert held() == before
    assert (options.state / "files/mine").is_dir()
    assert not list(options.state.glob(".files*"))


@pytest.mark.parametrize(
    "content",
    [
        {"knobs": {"rp_gd": 99}},
        {"knobs": {"../power": 1}},
        {"files": {"..": {"a": ""}}},
        {"files": {"job": {"a/b": ""}}},
        {"files": {"job": {"a": "x" * 200_000}}},
    ],
)
def test_a_version_holds_only_known_knobs_and_safe_names(content):
    with pytest.raises(ValueError, match="validation error"):
        Version(id="1", **content)


def test_an_unconfirmed_version_goes_when_the_controller_stays_away_or_the_agent_ends(host):
    options, held = host

    async def run():
        duty = Settings(options, Reporter("n0"))
        task = asyncio.create_task(duty.run())
        for keep_s, version in ((600, TWO), (0.05, ONE), (600, TWO)):
            duty.follow({"settings": TRYING.model_dump() | {"keep_s": keep_s}})
            await asyncio.to_thread(until, lambda version=version: held() == [version.knobs] * 2)
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(run())
    assert held() == [ONE.knobs] * 2
