import numpy as np
import pytest

import railwright as rw
from railwright.collectives.layout import layout_of_groups
from railwright.libraries.groups import Groups
from tests.helpers import fabric_of, lone_hosts, predict


@pytest.mark.parametrize("node", ["dgx-h100", "gb200-nvl72", "atlas-800", "mi300x"])
@pytest.mark.parametrize("collective", ["all_reduce", "all_gather", "all_to_all"])
def test_one_group_of_all_ranks_is_the_collective(node, collective):
    fabric = fabric_of(40, node, sharp=True)
    groups = Groups(fabric, np.arange(fabric.ranks, dtype=np.int32)[None])
    for size in (4096, 1 << 30):
        assert groups.call(collective, size).time_s * 1e6 == pytest.approx(
            predict(fabric, collective, size).time_us
        )


@pytest.mark.parametrize("balancing", ["d-mod-k", "spray", "adaptive"])
def test_groups_contend_as_their_flows_do(balancing):
    fabric = lone_hosts(
        32, switch={"ports": 10}, oversubscription=4, load_balancing=balancing, library={"algorithm": "ring"}
    )
    ranks = np.arange(32, dtype=np.int32).reshape(4, 8).T  # each group has a member under every leaf
    all_groups, one = (Groups(fabric, rows).call("all_gather", 4e9) for rows in (ranks, ranks[:1]))
    step = rw.simulate_flows(fabric, rw.make_flows(ranks, np.roll(ranks, -1, axis=1), 1e9), ideal=True)
    assert all_groups.link_s().max() == pytest.approx(3 * step.finish_us.max() / 1e6)
    assert all_groups.time_s == pytest.approx(4 * one.time_s, rel=0.05)


@pytest.mark.parametrize(
    ("node", "rows", "expected"),
    [
        ("dgx-h100", np.arange(128).reshape(16, 8).T, (1, 1, 1)),
        ("dgx-h100", np.arange(128).reshape(-1, 4).T, (2, 2, 2)),
        ("dgx-h100", np.arange(96).reshape(-1, 6), (2, 2, 2)),
        ("gb200-nvl72", np.arange(128).reshape(-1, 4).T, (1, 18, 1)),
        ("gb200-nvl72", np.arange(128).reshape(-1, 32), (4, 8, 4)),
        ("atlas-800", np.arange(128).reshape(-1, 16), (8, 4, 8)),
    ],
)
def test_the_layout_of_groups(node, rows, expected):
    layout = layout_of_groups(fabric_of(32, node), rows)
    assert (layout.node_ranks, layout.domain_ranks, layout.rails) == expected
