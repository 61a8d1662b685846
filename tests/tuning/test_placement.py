"""Placement against brute force, and paths and ports against the router and the flow engine."""

import csv
import json
import re
from collections import Counter
from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest

import railwright as rw
from railwright.engines.flows import make_flows, simulate_flows
from railwright.errors import InputError
from railwright.fabric.graph import LinkKind
from railwright.fabric.routing import policy
from railwright.files.hostlists import expand
from railwright.tuning.placement.choice import choose_nodes, levels_of
from railwright.tuning.placement.colouring import colour_edges
from railwright.tuning.placement.paths import pin_flows
from tests.helpers import run

LINE_RATE_US = 1e9 / 50e9 * 1e6


def cluster(nodes, ports=8, node=None, rest=None, **fabric):
    node = node or {"preset": "dgx-h100", "gpus": 1, "nics": 1, "domain_gpus": 1}
    fabric = {"topology": "tor", "switch": {"ports": ports, "speed": "400Gbps"}} | fabric
    return rw.load_cluster({"nodes": nodes, "node": node, "fabric": fabric} | (rest or {}))


def rows_of(path):
    return list(csv.DictReader(path.read_text().splitlines()[1:]))


def hops_of(ring):
    return list(zip(ring, [*ring[1:], ring[0]], strict=True))


@pytest.mark.parametrize("seed", range(24))
def test_placement_equals_brute_force_over_every_choice_and_order(seed):
    """4-port switches: 2 nodes to a leaf and 4 to a pod, in three tiers; or 3 to a leaf, in two."""
    random = np.random.default_rng(seed)
    nodes, ports, spans = (16, 4, (2, 4)) if seed % 2 else (18, 6, (3,))
    order = random.permutation(nodes)
    free, jobs, count = np.sort(order[:8]), np.array_split(order[8:], 3), 2 + seed // 2 % 4
    others = Counter(
        (span, a // span) for job in jobs for a, b in hops_of(job) for span in spans if a // span != b // span
    )

    def objective(ring):
        leaving = [(s, a // s) for a, b in hops_of(ring) for s in spans if a // s != b // s]
        cost = sum(1 + others[span, group] * spans[0] / span for span, group in leaving)
        leaves = {node // spans[0] for node in ring}
        return cost, sum(node // spans[0] in leaves for node in free.tolist())

    chosen = choose_nodes(levels_of(rw.build_fabric(cluster(nodes, ports)), jobs), free, count).tolist()
    assert len(set(chosen) & set(free)) == count
    assert objective(chosen) == min(map(objective, permutations(free.tolist(), count)))


def test_the_job_avoids_an_uplink_that_another_job_uses(tmp_path):
    """One uplink to a leaf of three nodes, so any shared uplink halves a ring's rate."""
    small, job = cluster(12, 4, oversubscription=3), [2, 3]
    fabric = rw.build_fabric(small)

    def time_us(ring):
        src, dst = zip(*hops_of(ring), *hops_of(job), strict=True)
        sizes = [1 << 30] * len(ring) + [1 << 40] * len(job)
        return simulate_flows(fabric, make_flows(src, dst, sizes)).finish_us[: len(ring)].max()

    found = rw.tune_placement(small, tmp_path, nodes=2, free="node[0,4,7,9]", busy="node[2-3]")
    assert found.best["nodes"] == [7, 9]
    assert found.best["time_us"] == pytest.approx(min(map(time_us, permutations([0, 4, 7, 9], 2))))
    assert found.baseline["time_us"] == pytest.approx(time_us([0, 4]))
    assert found.gain.median == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize("count", [2, 3, 4])
@pytest.mark.parametrize("domain", [2, 8])
def test_placement_equals_brute_force_with_scale_up_domains_below_and_above_leaves(domain, count):
    node = {"preset": "gb200-nvl72", "gpus": 1, "nics": 1, "domain_gpus": domain}
    free = np.sort(np.random.default_rng(count).permutation(32)[:9])

    def hops_leaving(ring):
        return sum(a // span != b // span for a, b in hops_of(ring) for span in (4, domain))

    chosen = choose_nodes(levels_of(rw.build_fabric(cluster(32, node=node)), []), free, count).tolist()
    assert hops_leaving(chosen) == min(map(hops_leaving, permutations(free.tolist(), count)))


@pytest.mark.parametrize("colours", [1, 3, 8])
def test_colours_are_shared_as_evenly_as_can_be(colours):
    left, right = np.random.default_rng(colours).integers(9, size=(2, 200)).tolist()
    found = colour_edges(left, right, colours)
    assert set(found) <= set(range(colours))
    for side in (left, right):
        for (vertex, _), count in Counter(zip(side, found, strict=True)).items():
            assert count <= -(-side.count(vertex) // colours)


NON_BLOCKING = {
    "two tiers": (2, lambda **f: cluster(32, **f)),
    "two tiers, parallel links": (2, lambda **f: cluster(16, **f)),
    "three tiers": (3, lambda **f: cluster(128, **f)),
    "three tiers, parallel links": (3, lambda **f: cluster(64, **f)),
    "three tiers, partly filled": (3, lambda **f: cluster(77, **f)),
    "four tiers": (4, lambda **f: cluster(256, **f)),
    "rails, two tiers": (2, lambda **f: cluster(128, 64, "dgx-h100", topology="rail-optimized", **f)),
    "rails, three tiers": (3, lambda **f: cluster(64, 16, "dgx-h100", topology="rail-optimized", **f)),
}


@pytest.mark.parametrize("case", NON_BLOCKING)
def test_a_permutation_gets_full_rate_by_path_and_by_source_port(case):
    tiers, make = NON_BLOCKING[case]
    hashed, pinned = rw.build_fabric(make()), rw.build_fabric(make(load_balancing="pinned"))
    assert hashed.tiers == tiers
    flows = make_flows(np.arange(hashed.ranks), np.random.default_rng(1).permutation(hashed.ranks), 1e9)
    pins = pin_flows(hashed, flows, seed=5)

    def slowest_us(fabric, **columns):
        return simulate_flows(fabric, replace(flows, **columns), ideal=True, seed=5).finish_us.max()

    assert slowest_us(pinned, path=pins.path) == pytest.approx(LINE_RATE_US)
    assert slowest_us(hashed, label=pins.source_port) == pytest.approx(LINE_RATE_US)
    assert slowest_us(hashed) > 1.9 * LINE_RATE_US
    assert pins.most_on_a_link == 1
    assert ((pins.source_port >= 49152) & (pins.source_port <= 65535)).all()


@pytest.mark.parametrize("nodes", [16, 64, 256])
def test_each_source_port_selects_the_very_links_of_its_path(nodes):
    """The router gives the route of a port, and the flow engine shows which links a path uses."""
    hashed = rw.build_fabric(cluster(nodes))
    pinned = rw.build_fabric(cluster(nodes, load_balancing="pinned"))
    flows = make_flows(np.arange(nodes), np.random.default_rng(2).permutation(nodes), 1e9)
    pins, checked = pin_flows(hashed, flows, seed=3), 0
    for i in range(0, nodes, nodes // 16):
        src, dst = int(flows.src[i]), int(flows.dst[i])
        route = hashed.router.route(policy(hashed, 3), src, dst, int(pins.source_port[i]))
        for link in (link for link, _ in route if hashed.links.kind[link // 2] > LinkKind.NODE_LEAF):
            # Halving one link of the port's route slows the pinned flow only if its path has that link.
            speeds = pinned.links.bytes_per_s.copy()
            speeds[link // 2] /= 2
            slowed = replace(pinned, links=replace(pinned.links, bytes_per_s=speeds))
            result = simulate_flows(slowed, make_flows(src, dst, 1e9, path=pins.path[i]), ideal=True)
            assert result.finish_us[0] == pytest.approx(2 * LINE_RATE_US)
            checked += 1
    assert checked >= 16


def test_a_colour_that_no_port_selects_is_exchanged():
    """With equal seeds the hash polarizes: the spine's choice repeats the leaf's."""
    hashed = rw.build_fabric(cluster(128, hash_seeds=1))
    pinned = rw.build_fabric(cluster(128, load_balancing="pinned"))
    flows = make_flows(np.arange(0, 128, 4), (np.arange(0, 128, 4) + 64) % 128, 1e9)
    pins = pin_flows(hashed, flows)
    assert (pins.path % 4 == pins.path // 4).all()
    by_port = simulate_flows(hashed, replace(flows, label=pins.source_port), ideal=True).finish_us
    assert by_port == pytest.approx(
        simulate_flows(pinned, replace(flows, path=pins.path), ideal=True).finish_us
    )


def test_paths_keep_the_full_rate_where_there_are_too_few_ports_for_all():
    """32 x 32 uplinks and 16 parallel links down leave one port to a route, so flows must trade paths."""
    hashed, pinned = (rw.build_fabric(cluster(4096, 64, load_balancing=b)) for b in ("ecmp", "pinned"))
    flows = make_flows(np.arange(4096), np.random.default_rng(1).permutation(4096), 1e9)
    pins = pin_flows(hashed, flows)
    by_path = simulate_flows(pinned, replace(flows, path=pins.path), ideal=True)
    assert by_path.finish_us.max() == pytest.approx(LINE_RATE_US)
    has_port = pins.source_port >= 0
    assert has_port.mean() > 0.998
    some = replace(flows, size_bytes=np.where(has_port, 1e9, 0), label=pins.source_port)
    assert simulate_flows(hashed, some, ideal=True).finish_us.max() == pytest.approx(LINE_RATE_US)


@pytest.mark.parametrize(("fabric", "share"), [({"oversubscription": 3}, 3), ({"planes": 2}, 1)])
def test_paths_reach_the_bound_of_other_fabrics(fabric, share):
    built = rw.build_fabric(cluster(48, load_balancing="pinned", **fabric))
    flows = make_flows(np.arange(48), (np.arange(48) + 24) % 48, 1e9)
    finish_us = simulate_flows(built, replace(flows, path=pin_flows(built, flows).path), ideal=True).finish_us
    assert finish_us.max() == pytest.approx(share * LINE_RATE_US)


def test_faulty_nodes_and_links_are_avoided(tmp_path):
    faults = [{"degraded": "node1/nic0:p0", "to": "100Gbps"}, {"degraded": "leaf0:p5", "to": "100Gbps"}]
    found = rw.tune_placement(cluster(32, rest={"faults": faults}), tmp_path, nodes=2, free="node[0-1,4]")
    assert found.best["nodes"] == [0, 4]
    assert found.best["pinned"]["time_alone_us"] < 1.1 * LINE_RATE_US * 2**30 / 1e9


def test_a_tensor_parallel_group_stays_in_one_scale_up_domain(tmp_path):
    job = {"model": "llama3-70b", "parallel": {"tp": 8}}
    racks = rw.load_cluster({"nodes": 72, "node": "gb200-nvl72", "job": job})
    found = rw.tune_placement(racks, tmp_path, nodes=6, free="node[0-2,18-20,36-37]")
    domains = np.array(found.best["nodes"]).reshape(3, 2) // 18
    assert (domains[:, 0] == domains[:, 1]).all()
    with pytest.raises(InputError, match="sets of 2"):
        rw.tune_placement(racks, tmp_path, nodes=6, free="node[0-2,18-20]")


def test_the_command_writes_files_that_agree_and_can_be_used(tmp_path):
    (tmp_path / "c.yaml").write_text(
        "nodes: 32\nnode: dgx-h100\nfabric: {topology: tor, oversubscription: 2}\n"
        "hosts: {names: 'gpu[01-32]'}\njob: {model: llama3-8b, nodes: 8}\n"
    )
    (tmp_path / "jobs").write_bytes(
        "NODELIST\r\nGPU[01-03,07]\r\n(Priority)\r\ngpu[08,12-14]\r\n".encode("utf-16")
    )
    done = run("tune", "placement", "c.yaml", "--busy", "jobs", "--json", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    found, out = json.loads(done.stdout), tmp_path / "out/placement"
    assert found["baseline"]["node_list"] == "gpu[04-06,09-11,15-16]"
    assert found["best"]["time_us"] < found["baseline"]["time_us"]
    hosts = expand((out / "nodelist").read_text().splitlines()[-1])
    assert hosts == [f"gpu{node + 1:02}" for node in found["best"]["nodes"]]
    assert (out / "hostfile").read_text().splitlines()[1:] == np.repeat(hosts, 8).tolist()
    assert [row["src_host"] for row in rows_of(out / "paths.csv")] == np.repeat(hosts, 8).tolist()
    placed = rw.load_cluster(tmp_path / "c.yaml", [f"@{out}/placement.yaml", "fabric.load_balancing=pinned"])
    assert list(placed.job.placement) == found["best"]["nodes"]
    again = simulate_flows(rw.build_fabric(placed), rw.read_flows(out / "paths.csv", placed.ranks))
    assert again.finish_us.max() == pytest.approx(found["best"]["pinned"]["time_alone_us"])


def test_own_flows_are_between_the_ranks_of_the_job_and_keep_their_waits(tmp_path):
    (tmp_path / "f.csv").write_text("src,dst,size_bytes,id,after\n0,1,1e9,a,\n1,0,1e9,b,a\n")
    found = rw.tune_placement(cluster(32), tmp_path, free="node[9,30]", flows=tmp_path / "f.csv")
    rows = rows_of(tmp_path / "paths.csv")
    assert [(row["src"], row["dst"], row["after"]) for row in rows] == [("9", "30", ""), ("30", "9", "0")]
    assert found.best["time_us"] > 2 * LINE_RATE_US


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"nodes": 33}, "cannot take 33 of 32"),
        ({"nodes": 0}, "cannot take 0"),
        ({"busy": "node[0-31]"}, "no node is free"),
        ({"free": ""}, "no node is free"),
        ({"free": "node[30-33]"}, r"no host .node\[32-33\]"),
        ({"free": "node[3-"}, "unmatched bracket"),
        ({"free": "no/such.txt"}, "cannot be read"),
        ({"free": "node[0-3]", "busy": ["node3"]}, "both free and busy"),
    ],
)
def test_bad_input_is_named(tmp_path, options, words):
    with pytest.raises(InputError, match=words):
        rw.tune_placement(cluster(32), tmp_path, **options)


def test_flows_without_a_port_are_counted_and_left_blank(tmp_path):
    """With equal seeds the hash reaches few routes, too few for a permutation."""
    pairs = enumerate(np.random.default_rng(1).permutation(128))
    (tmp_path / "f.csv").write_text("src,dst,size_bytes\n" + "".join(f"{a},{b},1e9\n" for a, b in pairs))
    found = rw.tune_placement(cluster(128, hash_seeds=1), tmp_path, flows=tmp_path / "f.csv")
    blank = sum(not row["source_port"] for row in rows_of(tmp_path / "paths.csv"))
    assert blank > 1
    assert f"No port selects the path of {blank} flows" in " ".join(found.notes)


def test_there_are_steps_to_take_only_if_the_nodes_change(tmp_path):
    kept = rw.tune_placement(cluster(32), tmp_path, nodes=4)
    assert kept.answer.startswith("Keep")
    assert (kept.apply, kept.check, kept.way_back) == ("", "", "")
    moved = rw.tune_placement(cluster(32), tmp_path, nodes=4, busy="node0")
    assert all((moved.apply, moved.check, moved.way_back))


@pytest.mark.parametrize("free", [None, "node[8-15]"])
def test_a_node_in_two_jobs_is_named(tmp_path, free):
    def notes(*busy):
        return " ".join(rw.tune_placement(cluster(32), tmp_path, nodes=2, free=free, busy=busy).notes)

    assert re.search(r"More than one job of --busy lists .node\[2-3\]", notes("node[0-3]", "node[2-5]"))
    assert "More than one" not in notes("node[0-3]", "node[4-5]")


@pytest.mark.parametrize("text", ["", "\r\n", "NODELIST\n", "(Priority)\n", "# none\n"])
def test_a_file_without_jobs_is_named(tmp_path, text):
    (tmp_path / "jobs").write_text(text)
    found = rw.tune_placement(cluster(32), tmp_path, nodes=2, busy=["node0", tmp_path / "jobs"])
    assert sum(note.endswith("lists no job.") for note in found.notes) == 1


def test_a_mistake_that_only_a_trial_meets_is_bad_input(tmp_path):
    (tmp_path / "f.csv").write_text("src,dst,size_bytes,id,after\n0,1,1e9,a,b\n1,0,1e9,b,a\n")
    with pytest.raises(InputError, match="wait for one another"):
        rw.tune_placement(cluster(32), tmp_path, nodes=2, flows=tmp_path / "f.csv")


def test_workers_do_not_change_the_result(tmp_path):
    one, two = (
        rw.tune_placement(cluster(32), tmp_path / str(n), nodes=6, busy="node[0,5,9,20]", workers=n)
        for n in (1, 2)
    )
    assert (one.baseline, one.best, one.gain) == (two.baseline, two.best, two.gain)


def test_a_users_own_host_file_is_kept(tmp_path):
    (tmp_path / "hostfile").write_text("mine\n")
    with pytest.raises(InputError, match="hostfile"):
        rw.tune_placement(cluster(32), tmp_path)
    assert (tmp_path / "hostfile").read_text() == "mine\n"
