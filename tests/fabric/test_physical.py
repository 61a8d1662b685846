"""Racks, cables, power and cost, against limits and sums that are worked out here."""

import math
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import railwright as rw
from railwright.fabric.physical.media import MEDIA
from tests.helpers import EXAMPLES, fabrics

# By class: the reach in metres and, for transceivers, the budget and the fibre's loss in dB and dB/km.
REACH_M = {"cat6": 100, "dac": 5, "aoc": 30, "sr": 100, "dr": 500, "fr": 2e3, "lr": 10e3, "er": 40e3}
OPTICS = {"sr": (2.3, 3.0), "dr": (3.0, 0.5), "fr": (4.0, 0.5), "lr": (6.3, 0.4), "er": (18.0, 0.4)}

SMALL = {
    "nodes": 4,
    "node": {"preset": "dgx-h100", "gpus": 1, "nics": 1, "rack_units": 2, "power": "2kW"},
    "fabric": {"topology": "single-switch", "switch": {"ports": 8, "rack_units": 1, "power": "500W"}},
    "storage": {"network": "shared"},
    "facility": {"pue": 1.5, "load": 0.5, "spare_parts": "25%"},
}
PRICES = {"node": 1000, "rack": 200, "switch": 300, "dac": 10, "management-switch": 50, "cat6": 2}


def design_of(cluster, *overrides):
    source = EXAMPLES / f"{cluster}.yaml" if isinstance(cluster, str) else cluster
    return rw.physical_design(rw.build_fabric(rw.load_cluster(source, overrides)))


def quantities(design, network):
    return {line.item: line.quantity for line in design.bill if line.network == network}


def check_racks(design):
    equipment, floor = design._equipment, design._floor
    spec, taken, power_w = equipment.cluster.facility.rack, set(), Counter()
    for box in range(equipment.count):
        kind, rack = equipment.kinds[equipment.kind[box]], floor.rack[box]
        for unit in range(floor.unit[box], floor.unit[box] + kind.units):
            assert 1 <= unit <= spec.units
            assert (rack, unit) not in taken
            taken.add((rack, unit))
        power_w[rack] += kind.power_w + kind.optics_w
    assert max(power_w.values()) <= min(spec.power_w or floor.limit_w, spec.cooling_w or math.inf) + 1e-3
    assert len({floor.name(rack) for rack in power_w}) == len(power_w) == len(floor.row)


def check_cables(design):
    floor, spec = design._floor, design._equipment.cluster.facility
    for cabling in design._cablings:
        a, b = floor.rack[cabling.box]
        assert ((floor.site[a] != floor.site[b]) == cabling.is_outside).all()
        apart_m = (
            abs(floor.column[a] - floor.column[b]) * spec.rack.width_m
            + abs(floor.row[a] - floor.row[b]) * spec.row_pitch_m
            + abs(np.subtract(*floor.unit[cabling.box])) * 0.04445
        )
        assert (cabling.length_m > apart_m)[~cabling.is_outside].all()
        kinds = set(zip(cabling.medium, cabling.length_m, cabling.cage_gbps.max(axis=0), strict=True))
        for medium, length_m, gbps in kinds:
            name = MEDIA[medium].optic or MEDIA[medium].cable
            assert length_m <= REACH_M.get(name, math.inf)
            assert gbps < 400 or length_m <= {"dac": 2, "sr": 50}.get(name, math.inf)
            assert name != "cat6" or gbps <= 10
            if name in OPTICS:
                budget_db, db_per_km = OPTICS[name]
                panels_db = spec.fibre.connectors * spec.fibre.connector_loss_db
                assert db_per_km * length_m / 1e3 + panels_db + spec.fibre.margin_db <= budget_db + 1e-9


@settings(max_examples=120)
@given(
    fabrics(most_nodes=60),
    st.fixed_dictionaries(
        {
            "rack": st.fixed_dictionaries(
                {
                    "units": st.sampled_from([10, 17, 48]),
                    "power": st.sampled_from(["17kW", "42kW", "200kW"]),
                    "cooling": st.sampled_from([None, "21kW"]),
                    "width": st.sampled_from(["60cm", "2m"]),
                }
            ),
            "row_racks": st.sampled_from([None, 1, 5]),
            "row_pitch": st.sampled_from(["3m", "40m"]),
            "fibre": st.fixed_dictionaries({"connectors": st.sampled_from([0, 2, 5])}),
        }
    ),
)
def test_any_fabric_fits_its_racks_and_its_cables_reach(fabric, facility):
    spec = rw.load_cluster({"nodes": 1, "node": "dgx-h100", "facility": facility}).facility
    design = rw.physical_design(rw.build_fabric(fabric.cluster.model_copy(update={"facility": spec})))
    check_racks(design)
    check_cables(design)


@pytest.mark.parametrize(
    "case",
    [
        ("h100-1024", "nodes=1"),
        ("h100-1024", "nodes=1", "fabric.reserve_nodes=40"),
        ("h100-1024", "nodes=5", "node.nics=0", "node.domain_gpus=40"),
        ("h100-1024", "nodes=600", "facility.row_racks=200"),
        ("h100-1024-faults",),
        ("gb300-two-planes", "nodes=90"),
        ("mpi-million-cores", "nodes=333"),
        ("mpi-million-cores", "nodes=99", "fabric.topology=tor", "fabric.reserve_nodes=205"),
        ("ascend-800",),
        ("dragonfly",),
        ("torus",),
    ],
    ids=" ".join,
)
def test_the_examples_fit_their_racks_and_their_cables_reach(case):
    design = design_of(*case)
    check_racks(design)
    check_cables(design)


@pytest.mark.parametrize(
    ("overrides", "nodes", "limit"),
    [
        ((), 4, "power"),  # 42 kW / 10.2 kW
        (("facility.rack.power=20.4kW",), 2, "power"),
        (("facility.rack.cooling=35kW",), 3, "cooling"),
        (("facility.rack.power=100kW",), 6, "space"),  # 48 U / 8 U
        (("node=gb200-nvl72", "nodes=72"), 18, "space"),
    ],
)
def test_a_rack_takes_as_many_nodes_as_fit_and_says_why(overrides, nodes, limit):
    design = design_of("h100-1024", *overrides)
    assert (design.rack_nodes, design.rack_limit) == (nodes, limit)


@pytest.mark.parametrize(
    ("units", "power", "nodes", "limit"),
    [(27, "25.8kW", 12, "space"), (27, "25.7kW", 8, "power"), (26, "25.8kW", 8, "space")],
)
def test_leaves_that_share_a_rack_count_towards_its_limit(units, power, nodes, limit):
    # A leaf and its four nodes take 9 U, and 8.58 kW with the leaf's optics.
    rack = f"facility.rack={{units: {units}, power: {power}}}"
    design = design_of(SMALL, "nodes=32", "fabric.topology=tor", rack)
    assert (design.rack_nodes, design.rack_limit) == (nodes, limit)


@pytest.mark.parametrize(
    ("latency", "connectors", "optic", "amplifiers"),
    [
        ("2us", 2, "dr", 0),  # 400 m: 0.2 + 1 + 1 dB, of 3
        ("2us", 4, "fr", 0),  # 0.2 + 2 + 1 dB, of 4
        ("50us", 2, "lr", 0),  # 10 km: 4 + 1 + 1 dB, of 6.3
        ("50us", 3, "er", 0),
        ("200us", 2, "er", 0),  # 40 km: 16 + 1 + 1 dB, of 18
        ("200us", 3, "zr", 1),
        ("2ms", 2, "zr", 5),  # 400 km: 100 + 1 + 1 dB, in spans of 22
    ],
)
def test_links_between_sites_get_the_optics_that_their_loss_needs(latency, connectors, optic, amplifiers):
    sites = f"fabric.sites={{count: 2, links: 3, latency: {latency}}}"
    design = design_of("h100-1024", "nodes=8", sites, f"facility.fibre.connectors={connectors}")
    parts = quantities(design, "compute")
    assert (parts[f"optic-400g-{optic}"], parts.get("amplifier", 0)) == (6, 3 * amplifiers)


def test_a_small_cluster_by_hand():
    design = design_of(SMALL | {"prices": {"currency": "eur", "kwh": 0.2, "items": PRICES}})
    # The nodes and their switch share a rack. The management switch stands in the next, 0.6 m away.
    assert {line.item: (line.quantity, line.spares) for line in design.bill} == {
        "node": (4, 0),
        "rack": (2, 0),
        "switch": (1, 1),
        "dac-400g-1.5m": (4, 1),
        "management-switch": (1, 1),
        "cat6-1g-2m": (5, 2),
    }
    assert design.costs == {"nodes": 4000 + 400, "compute": 600 + 50, "storage": 0, "management": 100 + 14}
    assert (design.cost, design.currency, design.is_estimate) == (5164, "EUR", False)
    assert (design.peak_power_kw, design.facility_power_kw) == pytest.approx((8.6, 12.9))
    assert design.energy_mwh_per_year == pytest.approx(56.502)  # 12.9 kW × 50% × 8,760 h
    assert design.energy_cost_per_year == pytest.approx(11_300.4)
    assert not any("USD" in line for line in design.assumptions)


def test_a_breakout_is_one_cable_for_its_links():
    design = design_of(SMALL, "fabric.switch.speed=800G")
    assert quantities(design, "compute") == {"switch": 1, "dac-800g-to-2x400g-1.5m": 2}


def test_optics_draw_power_and_spares_do_not():
    # A rack holds one node, and a row one rack. The switch stands amid them, 20 m from two and 40 m from two.
    far = design_of(SMALL, "facility={rack: {units: 2}, row_racks: 1, row_pitch: 20m}")
    assert quantities(far, "compute") == {"switch": 1, "aoc-400g-25m": 2, "mmf-50m": 2, "optic-400g-sr": 4}
    assert far.peak_power_kw == pytest.approx(8.6 + (2 * 16 + 4 * 8.9) / 1e3)


def test_the_longest_name_sets_a_price_and_a_name_that_fits_nothing_is_told():
    items = "prices.items={AOC: 7, aoc-400g-10m: 9, switch: 0, swich: 1, aoc-400g-1: 2}"
    design = design_of("h100-1024", items)
    given = {line.item: line.unit_price for line in design.bill if not line.is_estimate}
    assert (given.pop("aoc-400g-10m"), given.pop("switch")) == (9, 0)
    assert set(given) == {line.item for line in design.bill if line.item.startswith("aoc-")} - {
        "aoc-400g-10m"
    }
    assert set(given.values()) == {7}
    assert design.is_estimate
    misspelt, partial = (line for line in design.assumptions if line.startswith("prices.items"))
    assert "'swich'" in misspelt
    assert "Did you mean 'switch'" in misspelt
    assert "'aoc-400g-1'" in partial


def test_a_domain_that_spans_racks_is_told():
    def is_told(units):
        design = design_of("h100-1024", "node=gb200-nvl72", "nodes=36", f"facility.rack.units={units}")
        return any("spans racks" in line for line in design.assumptions)

    assert (is_told(35), is_told(36)) == (True, False)


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ("facility.rack.power=10kW", "facility.rack.power: one node needs 10.2 kW"),
        ("facility.rack.cooling=10kW", "facility.rack.cooling: one node needs 10.2 kW"),
        ("facility.rack.units=7", "facility.rack.units: one node needs 8 U"),
        ("fabric.switch.rack_units=50", "one switch needs 50 U"),
        ("node=gb200-nvl72 facility.rack.power=100kW", "domain of 18 nodes needs 120.6 kW"),
        ("storage.oversubscription=100", "storage: the storage network cannot be built: 100:1"),
        ("fabric.reserve_nodes=100", "fabric.reserve_nodes: is below the 128 nodes"),
        ("fabric.reserve_nodes=256 fabric.sites.count=2", "fabric.reserve_nodes: needs one site"),
        ("facility.rack.power=40", "facility.rack.power: .* is not a power"),
        ("facility.row_pitch=3", "facility.row_pitch: .* is not a length"),
        ("facility.pue=0.9", "facility.pue: 0.9 is too small"),
        ("prices.items.node=-1", "prices.items.node: .* is negative"),
        ("prices.currency=$", "prices.currency: .* is not a currency"),
    ],
)
def test_what_cannot_be_built_is_refused_by_its_key(overrides, words):
    with pytest.raises(rw.InputError, match=words):
        design_of("h100-1024", *overrides.split())
