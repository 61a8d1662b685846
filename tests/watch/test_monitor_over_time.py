"""What alerts do as leaders, agents, cables and causes change, and when very much is wrong."""

import asyncio

import numpy as np
import pytest
from pydantic import TypeAdapter

from railwright.errors import InputError
from railwright.facts.network import Neighbour, Port
from railwright.watch.agent.duty import AgentOptions
from railwright.watch.agent.reporter import Reporter
from railwright.watch.agent.running import run_agent
from railwright.watch.leader import Leader
from railwright.watch.monitor.alerts import Alert
from railwright.watch.monitor.monitor import Monitor
from railwright.watch.options import ControllerOptions, Timing
from railwright.watch.plane.client import Upstream
from railwright.watch.plane.sqlite import SqliteStore
from tests.watch.scene import AT, Scene
from tests.watch.test_monitor import CABLE, ERRORS, RESENDS


def elect(scene):
    codec = TypeAdapter(list[Alert])
    stored = {change.alert.id: change for change in scene.changes}.values()
    alerts = codec.validate_json(codec.dump_json([c.alert for c in stored if c.kind != "cleared"]))
    scene.monitor = Monitor(Timing())
    scene.monitor.alerts.restore(alerts, scene.now_s)


def rules(alerts):
    return sorted(rule for rule, _ in alerts)


@pytest.mark.parametrize("victims", [1, 4])
def test_a_new_leader_keeps_the_alerts_of_ports_that_are_still_down(victims):
    scene = Scene()
    scene.run(3)
    for host in list(scene.reporters)[:victims]:
        scene.set_ports(host, down=["mlx5_1"])
        scene.reporters[host].set_facts("cables", [])
    before = scene.run(10, RESENDS)
    for _ in range(2):
        elect(scene)
        assert scene.run(60, RESENDS) == before
    assert (scene.count("opened"), scene.count("cleared")) == (victims, 0)


def test_a_new_leader_knows_a_silent_switch_for_one(tmp_path):
    async def terms():
        store, options = SqliteStore(tmp_path), ControllerOptions(tmp_path, "")
        first = Leader(options, store, await store.campaign(), {})
        for reporter in (Reporter("leaf", is_switch=True), Reporter("node")):
            first.take_report(reporter.report(), 0)
        await first.tick(1)
        return Leader(options, store, await store.campaign(), await store.load()).status()

    status = asyncio.run(terms())
    assert [[each["name"] for each in status[key]] for key in ("hosts", "switches")] == [["node"], ["leaf"]]


def test_counters_keep_their_history_when_others_come_and_go():
    scene = Scene()
    usual = scene.counters
    for turn in range(20):
        scene.counters = [("extra", "rx_bytes"), *usual[::-1]] if turn % 2 else usual
        alerts = scene.run(2, {"node0/mlx5_0/tx_prio3_pause_duration": 300_000})
    assert alerts == [("network.pause-storm", "node0/mlx5_0")]
    assert scene.monitor.table["pausing_us"].sum() == 3_000_000


@pytest.mark.parametrize(
    ("fault", "words"), [("slow", "15 s apart"), ("twin", "Two"), ("crash", "restarting")]
)
def test_a_host_whose_counters_keep_starting_afresh_has_an_alert(fault, words):
    scene = Scene(hosts=2, timing=Timing(lease_s=60))
    if fault == "twin":
        scene.reporters["twin"] = Reporter("node0")
    for tick in range(200):
        scene.silent = {"node0"} if fault == "slow" and tick % 15 else set()
        if fault == "crash" and tick % 5 == 0:
            scene.reporters["node0"] = Reporter("node0")
        alerts = scene.run(1)
    assert alerts == [("host.counters-restart", "node0")]
    assert words in scene.monitor.alerts.open[0].summary
    scene.silent = {"twin"}
    assert scene.run(40) == []
    scene.reporters["node0"] = Reporter("node0")
    scene.run(40)
    assert scene.count("opened") == 1


@pytest.mark.parametrize("fault", ["rx_crc_errors_phy", "rx_corrected_bits_phy", "down"])
def test_of_very_many_faults_the_open_ones_stay_and_the_rest_are_counted(fault):
    scene, random = Scene(hosts=70, nics=8, timing=Timing(window_s=2)), np.random.default_rng(0)
    ports = [f"mlx5_{nic}" for nic in range(8)]
    scene.run(10)
    for tick in range(8):
        hosts = list(scene.reporters)[0 if tick > 2 else 8 :]  # those that rank first fail last
        for host in hosts if fault == "down" else ():
            scene.set_ports(host, down=ports)
        scene.run(1, {f"{h}/{port}/{fault}": int(random.poisson(10**5)) for h in hosts for port in ports})
    assert (scene.count("opened"), scene.count("cleared"), scene.monitor.alerts.left_out) == (500, 0, 60)


@pytest.mark.parametrize(("host", "is_joined"), [("node1", False), ("node2", True)])
def test_a_symptom_joins_an_old_cause_only_on_its_host(host, is_joined):
    scene = Scene()
    scene.run(2)
    scene.silent = {"node0"}
    scene.run(100, ERRORS)
    found = rules(scene.run(20, ERRORS | {f"{host}/mlx5_0/packet_seq_err": 1000}))
    assert found == [
        "host.silent",
        "network.link-errors",
        *([] if is_joined else ["network.retransmissions"]),
    ]


def test_a_symptom_stays_with_the_cause_that_it_joined():
    scene = Scene()
    scene.run(20, ERRORS | RESENDS)
    scene.set_ports("node0", down=["mlx5_0"])
    scene.run(60, ERRORS | RESENDS)
    chains = {alert.rule: len(alert.chain) for alert in scene.monitor.alerts.open}
    assert chains == {"network.link-errors": 2, "network.port-down": 1}


def test_a_lead_or_an_effect_that_has_ended_is_dropped():
    scene, storm = Scene(), {"node2/mlx5_1/tx_prio3_pause_duration": 900_000}
    assert scene.run(15, ERRORS | RESENDS | storm) == [("network.link-errors", CABLE)]
    assert scene.run(60, storm) == [("network.pause-storm", "node2/mlx5_1")]
    assert [effect.rule for effect in scene.monitor.alerts.open[0].chain] == ["network.pause-storm"]
    assert scene.count("opened") == 1


@pytest.mark.parametrize("states", [["down"], ["active", "down"], [""]])
def test_error_correction_is_learnt_only_while_a_link_is_up(states):
    scene = Scene(hosts=1, nics=1)
    for state in states:
        scene.reporters["node0"].set_facts("ports", [Port(AT, "mlx5_0", state)])
        scene.run(60)
    scene.set_ports("node0")
    assert scene.run(100, {"node0/mlx5_0/rx_corrected_bits_phy": 3000}) == []
    assert rules(scene.run(15, {"node0/mlx5_0/rx_corrected_bits_phy": 10**6})) == ["network.fec-worsening"]


@pytest.mark.parametrize("claimed", [("node2", "mlx5_1"), ("leaf1", "p2")])
@pytest.mark.parametrize("liar", ["node0", "node3"])
@pytest.mark.parametrize("ticks_before", [0, 2])
def test_no_claim_replaces_what_a_host_says_of_its_own_cable(claimed, liar, ticks_before):
    scene = Scene()
    scene.run(ticks_before)
    for claims in ([Neighbour(AT, "mlx5_0", *claimed)], [Neighbour(AT, "mlx5_0", "leaf0", "p9")]):
        scene.reporters[liar].set_facts("cables", claims)
        assert scene.run(10, ERRORS) == [("network.link-errors", CABLE)]
    (alert,) = scene.monitor.alerts.open
    assert (alert.reporters, alert.is_about_job) == (("node2",), False)


def test_bad_options_come_with_a_remedy(tmp_path):
    with pytest.raises(InputError, match="--window 100 --lease 100 --hang 120"):
        Timing(interval_s=10)
    Timing(10, 100, 100, 120)
    (file := tmp_path / "file").touch()
    options = AgentOptions(host="h", upstream=Upstream("127.0.0.1:0"), sysfs=tmp_path, state=file)
    with pytest.raises(InputError, match="Give --state a folder"):
        asyncio.run(asyncio.wait_for(run_agent(options), 30))
