"""The built-in classes, and headroom against the worked example of SONiC's sum."""

import numpy as np
import pytest

import railwright as rw
from railwright.fabric.qos import chip_headroom_bytes
from tests.helpers import fabric_of


def classes_of(network, **classes):
    cluster = {"nodes": 2, "node": "dgx-h100", "storage": {"network": network}}
    plan = rw.plan_qos(rw.build_fabric(rw.load_cluster(cluster | {"fabric": {"qos": {"classes": classes}}})))
    return {each.name: (each.priority, each.dscp, each.lossless) for each in plan.classes}


def test_storage_has_a_lossless_class_only_on_a_shared_fabric():
    dedicated = classes_of("dedicated")
    assert dedicated["control"] == (7, 56, False)
    assert "storage" not in dedicated
    assert classes_of("shared") == dedicated | {"storage": (4, 32, True)}


def test_control_and_storage_give_way_to_the_files_classes():
    found = classes_of("shared", mine={"priority": 7}, other={"priority": 1, "dscp": 32})
    assert set(found) == {"default", "other", "training", "cnp", "mine"}


def test_headroom_of_spectrum_4_with_100_m_of_cable():
    fabric = fabric_of(2, mtu=1024)
    lengths_m = np.full(len(fabric.links) - fabric.first_network_link, 100.0)
    assert set(chip_headroom_bytes(fabric, "spectrum-4", lengths_m)) == {374_784}


@pytest.mark.parametrize("reserve_nodes", [None, 200])
def test_headroom_follows_each_links_own_cable(reserve_nodes):
    fabric = fabric_of(70, switch={"chip": "spectrum-4"}, reserve_nodes=reserve_nodes)
    lengths_m, headroom = rw.physical_design(fabric)._cablings[0].length_m, rw.plan_qos(fabric).headroom_bytes
    assert np.ptp(lengths_m) > 5
    # A metre holds 505 B there and back at 400 Gb/s, and small packets take three times their size.
    assert np.ptp(headroom - 3 * 505.05 * lengths_m) < 1024
