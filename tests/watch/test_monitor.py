"""From counters and facts to alerts."""

import numpy as np
import pytest

import railwright as rw
from railwright.facts.network import Optic, Port
from railwright.watch.monitor.bundles import bundle_text
from railwright.watch.wire.watch_pb2 import Layout, Report
from tests.watch.scene import AT, Scene

CABLE = "leaf1/p2 ↔ node2/mlx5_1"
ERRORS = {"node2/mlx5_1/rx_crc_errors_phy": 40}
RESENDS = {f"node{h}/mlx5_1/packet_seq_err": 30 for h in range(4)}


@pytest.fixture
def scene():
    made = Scene()
    assert made.run(12, {"node0/mlx5_0/tx_bytes_phy": 10**10}) == []
    return made


def test_the_table_holds_what_each_counter_did_in_the_window():
    """Against sums kept apart, while hosts change their layouts, leave and come."""
    scene, random, history = Scene(hosts=40), np.random.default_rng(0), []
    scene.run(1)
    for tick in range(60):
        hosts = random.choice(list(scene.reporters), 15, replace=False)
        history.append(
            {f"{h}/mlx5_{random.integers(2)}/tx_bytes_phy": int(random.integers(2**50)) for h in hosts}
        )
        if tick % 2:  # one more host, so that the arrays are moved
            visitor = Layout(ports=["x"], port_of=[0] * 300, names=[f"n{tick}"] * 300).SerializeToString()
            scene.monitor.take(Report(host="visitor", layout=visitor, totals=bytes(2400)), scene.now_s)
        scene.run(1, history[-1])
        table = scene.monitor.table
        for place, sent in zip(table.counters.places, table["sent"], strict=True):
            assert sent == sum(rates.get(f"{place}/tx_bytes_phy", 0) for rates in history[-10:])


def test_a_bad_cable_is_one_alert_with_its_symptoms_and_clears(scene):
    scene.reporters["node2"].set_facts("optics", [Optic(AT, "mlx5_1", 0, "rx", -9.5, -8, 4)])
    assert scene.run(30, ERRORS | RESENDS) == [("network.optics", CABLE)]
    (alert,) = scene.monitor.alerts.open
    assert [effect.layer for effect in alert.chain] == ["optic", "errors", "retransmission"]
    assert alert.severity == "error"
    scene.reporters["node2"].set_facts("optics", [Optic(AT, "mlx5_1", 0, "rx", -1, -8, 4)])
    scene.run(3, RESENDS)
    assert scene.run(17) == []
    assert (scene.count("opened"), scene.count("cleared")) == (1, 1)


def test_two_faults_are_two_alerts(scene):
    storm = {"node0/mlx5_0/tx_prio3_pause_duration": 900_000, "node1/mlx5_0/rx_prio3_pause_duration": 800_000}
    found = scene.run(10, ERRORS | RESENDS | storm)
    assert sorted(found) == [("network.link-errors", CABLE), ("network.pause-storm", "node0/mlx5_0")]


def test_retransmissions_join_a_bad_cable_rather_than_a_silent_host(scene):
    scene.silent = {"node0"}
    scene.run(12)
    scene.run(10, ERRORS)
    scene.run(10, ERRORS | RESENDS)
    chains = {alert.rule: [effect.layer for effect in alert.chain] for alert in scene.monitor.alerts.open}
    assert chains == {"host.silent": ["host"], "network.link-errors": ["errors", "retransmission"]}


def test_a_symptom_alone_is_one_alert_until_its_cause_shows(scene):
    assert [rule for rule, _ in scene.run(10, RESENDS)] == ["network.retransmissions"]
    assert scene.run(3, RESENDS | ERRORS) == [("network.link-errors", CABLE)]


@pytest.mark.parametrize("period", [2, 5, 14, 20, 40, 80])
def test_a_link_that_keeps_flapping_does_not_make_alerts_flicker(scene, period):
    for _ in range(800 // period):
        scene.set_ports("node2", down=["mlx5_1"])
        scene.run(1, {"node2/mlx5_1/link_down_events_phy": 1})
        scene.set_ports("node2")
        scene.run(period - 1)
    assert 1 <= scene.count("opened") <= (1 if period < 15 else 5)
    assert {change.alert.where for change in scene.changes} == {CABLE}
    assert scene.run(100) == []


def test_a_port_that_was_up_is_no_spare():
    scene = Scene(hosts=1)
    scene.set_ports("node0", down=["mlx5_0"])
    assert scene.run(5) == []
    scene.set_ports("node0")
    scene.run(1)
    scene.set_ports("node0", down=["mlx5_0"])
    assert scene.run(100) == [("network.port-down", "leaf0/p0 ↔ node0/mlx5_0")]


def test_error_correction_is_held_against_the_links_own_past():
    scene = Scene()
    usual = {"node2/mlx5_1/rx_corrected_bits_phy": 2000, "node1/mlx5_1/rx_corrected_bits_phy": 10**7}
    assert scene.run(100, usual) == []
    assert scene.run(100, {name: 5 * rate for name, rate in usual.items()}) == []
    worse = usual | {"node2/mlx5_1/rx_corrected_bits_phy": 10**6}
    assert scene.run(300, worse) == [("network.fec-worsening", CABLE)]
    assert scene.run(20, usual) == []


def test_light_that_fades_is_noticed_above_the_modules_threshold(scene):
    for dbm, expected in [(0.5, []), (-0.5, []), (-2, [("network.optic-fading", CABLE)]), (0, [])]:
        scene.reporters["node2"].set_facts("optics", [Optic(AT, "mlx5_1", 3, "rx", dbm, -8, 4)])
        assert scene.run(10) == expected


def test_a_silent_host_is_named_within_its_lease_and_its_return_is_no_storm(scene):
    scene.silent = {"node3"}
    pauses = {"node3/mlx5_0/tx_prio3_pause_duration": 50_000}
    assert scene.run(8, pauses) == []
    assert scene.run(2, pauses) == [("host.silent", "node3")]
    scene.run(100, pauses)
    scene.silent = set()
    assert scene.run(20, pauses) == []
    assert scene.count("opened") == 1


def test_many_silent_hosts_are_one_alert():
    scene = Scene(hosts=20)
    scene.run(2)
    scene.silent = {f"node{h}" for h in range(8, 16)}
    assert scene.run(15) == [("host.silent", "node[8-15]")]


def test_a_stalled_controller_expires_nobody(scene):
    scene.now_s += 60
    assert scene.monitor.tick(scene.now_s, 0) == []
    assert scene.run(5) == []


@pytest.mark.parametrize(
    "rates",
    [
        ERRORS | RESENDS,
        {"node0/mlx5_0/tx_prio3_pause_duration": 900_000},
        {"node2/mlx5_1/link_down_events_phy": 1},
    ],
)
def test_the_doctor_finds_in_an_alerts_bundle_what_the_alert_says(scene, rates, tmp_path):
    scene.run(3, rates)
    (change,) = (change for change in scene.changes if change.kind == "opened")
    (tmp_path / "bundle").write_text(bundle_text(change.alert, change.signs, scene.monitor.hosts, 0))
    first = rw.diagnose(tmp_path / "bundle").findings[0]
    assert (first.rule, first.where) == (change.alert.rule, change.alert.where)


LAYOUT = Layout(ports=["a"], port_of=[0, 0], names=["x", "y"]).SerializeToString()
WHOLE = {"host": "h", "layout": LAYOUT, "totals": bytes(16)}


@pytest.mark.parametrize(
    "fields",
    [
        {**WHOLE, "host": ""},
        {**WHOLE, "host": "h" * 200},
        {**WHOLE, "layout": b"\xff\xff"},
        {**WHOLE, "layout": Layout(ports=["a"], port_of=[1], names=["x"]).SerializeToString()},
        {**WHOLE, "totals": bytes(8)},
        {**WHOLE, "totals": bytes(15)},
        {"host": "h", "changed": b"\x02\0\0\0", "totals": bytes(8)},
        {"host": "h", "changed": b"\0\0\0", "totals": bytes(8)},
        {"host": "h", "totals": bytes(8)},
        *(
            {**WHOLE, "facts": {"t": text}}
            for text in (b"{", b"7", b"[7]", b'[["Port", 3]]', b"[[[], 1]]", b"[" * 10**5)
        ),
        {**WHOLE, "answers": {str(n): b"" for n in range(100)}},
    ],
)
def test_a_malformed_report_is_refused_and_harms_nothing(scene, fields):
    assert scene.monitor.take(Report(**WHOLE), scene.now_s)
    with pytest.raises(ValueError, match=r"\w"):
        scene.monitor.take(Report(**fields), scene.now_s)
    assert scene.run(3, ERRORS) == [("network.link-errors", CABLE)]


def test_facts_are_about_the_host_that_sends_them(scene):
    scene.reporters["node1"].set_facts(
        "optics", [Optic(AT._replace(host="node2"), "mlx5_1", 0, "rx", -20, -8, 4)]
    )
    assert scene.run(3) == [("network.optics", "leaf1/p1 ↔ node1/mlx5_1")]


def test_a_port_is_held_against_more_hosts_than_are_compared():
    scene = Scene(hosts=2100, nics=1)
    scene.reporters["node2099"].set_facts("ports", [Port(AT, "mlx5_0", "active", rate_gbps=100)])
    assert scene.run(2) == [("network.port-slow", "leaf0/p2099 ↔ node2099/mlx5_0")]


def test_a_new_optic_is_not_held_against_the_old_ones_light(scene):
    for dbm, down, alerts in ((1.0, (), 0), (-2.0, (), 1), (-2.0, ("mlx5_0",), 1), (-1.5, (), 0)):
        scene.reporters["node0"].set_facts("optics", [Optic(AT, "mlx5_0", 1, "rx", dbm, -8, 4)])
        scene.set_ports("node0", down)
        assert len(scene.run(10)) == alerts
