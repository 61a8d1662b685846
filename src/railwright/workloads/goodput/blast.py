"""What the loss of one switch or one link does to a job."""

from dataclasses import dataclass, replace

import numpy as np

from railwright.arrays import Flags, Floats, Longs
from railwright.engines.bottleneck import link_title
from railwright.errors import InputError
from railwright.fabric.graph import TIER_NAMES, LinkKind
from railwright.workloads.training.pacing import Paced, pace
from railwright.workloads.training.run import Run


@dataclass(frozen=True)
class Blast:
    """For one kind of part, the worst that the loss of one does."""

    part: str
    is_switch: bool
    count: int
    """Those that the job relies on."""
    example: str
    """The one whose loss was simulated."""
    gpus_behind: int
    """Of the job. A switch of a cable list that has no NIC counts them all."""
    gpus_cut_off: int
    """Those that lose their last link to the network, which stops the job."""
    nodes_cut_off: int
    slowdown: float | None
    """While the part is out. 0.1 is 10% longer. None if the job stops."""
    nodes_attached: int = 0
    """Those whose own links it ends: for a leaf and for a NIC's link."""


@dataclass(frozen=True)
class Reach:
    """Per switch, as in `Blast`."""

    gpus_behind: Floats
    gpus_cut_off: Longs
    nodes_cut_off: Longs
    is_leaf: Flags
    nodes_attached: Longs
    nic_links: Longs
    """The job's live links at its NICs; `is_sole` says which are a rank's only one."""
    is_sole: Flags


def reach_of(run: Run) -> Reach:
    fabric = run.fabric
    links, nodes, switches = fabric.links, fabric.nodes, fabric.switches
    ports = nodes.port_link.reshape(nodes.count, nodes.nics, -1)[run.nodes].astype(np.int64)
    is_live = (ports >= 0) & (links.bytes_per_s[ports // 2] > 0)
    far = np.where(ports % 2, links.a[ports // 2], links.b[ports // 2]) - switches.first
    leaves = np.where(is_live & (far >= 0), far, switches.count)  # the last stands for no switch
    behind, carried, cut = np.zeros((3, switches.count + 1))
    sole, cut_nodes = np.zeros(ports.shape, bool), []
    for rank in range(nodes.ranks):
        nics = nodes.rank_nics[nodes.nic_offsets[rank] : nodes.nic_offsets[rank + 1]]
        own = np.sort(leaves[:, nics].reshape(len(ports), -1), axis=1)
        is_new = (np.diff(own, axis=1, prepend=-1) > 0) & (own < switches.count)
        behind += np.bincount(own[is_new], minlength=len(behind))
        carried += (
            np.bincount(own.ravel(), minlength=len(behind)) * fabric.cluster.fabric.planes / own.shape[1]
        )
        alone = np.flatnonzero(is_new.sum(axis=1) == 1)
        cut += np.bincount(own[alone, 0], minlength=len(behind))
        cut_nodes.append(own[alone, 0] * len(ports) + alone)
        sole[:, nics] |= (is_live[:, nics].sum(axis=(1, 2)) == 1)[:, None, None]
    is_leaf = np.bincount(far[far >= 0], minlength=switches.count) > 0
    if fabric.shape:
        under = np.cumsum([0, *carried])
        behind[:-1] = np.where(
            switches.tier == 0, behind[:-1], under[switches.leaf_end] - under[switches.leaf_begin]
        )
    else:
        behind[:-1][~is_leaf] = run.split.ranks
    nodes_cut = np.bincount(np.unique(np.concatenate(cut_nodes)) // len(ports), minlength=switches.count)
    pairs = np.unique(leaves.reshape(len(ports), -1) * len(ports) + np.arange(len(ports))[:, None])
    attached = np.bincount(pairs // len(ports), minlength=switches.count)
    return Reach(
        behind[:-1].round(),
        cut[:-1].astype(np.int64),
        nodes_cut,
        is_leaf,
        attached,
        ports[is_live] // 2,
        sole[is_live],
    )


def blasts(paced: Paced, reach: Reach) -> list[Blast]:
    fabric = paced.traffic.run.fabric
    links, switches, found = fabric.links, fabric.switches, []
    if fabric.shape:
        # A border router stands for a whole tier of them, so its loss is not modelled.
        roles = {
            name.replace("_", ""): switches.tier == tier
            for tier, name in enumerate(TIER_NAMES[: fabric.tiers])
        }
    else:
        roles = {"leaf": reach.is_leaf, "other": ~reach.is_leaf}
    for role, is_one in roles.items():
        if len(used := np.flatnonzero(is_one & (reach.gpus_behind > 0))):
            worst = used[np.lexsort((-reach.gpus_behind[used], -reach.gpus_cut_off[used]))[0]]
            device = switches.first + int(worst)
            blast = Blast(
                part=f"{role} switch",
                is_switch=True,
                count=len(used),
                example=fabric.names.device(device),
                gpus_behind=int(reach.gpus_behind[worst]),
                gpus_cut_off=int(reach.gpus_cut_off[worst]),
                nodes_cut_off=int(reach.nodes_cut_off[worst]),
                slowdown=None,
                nodes_attached=int(reach.nodes_attached[worst]),
            )
            found.append(_without(paced, blast, np.flatnonzero((links.a == device) | (links.b == device))))

    behind = np.concatenate([np.zeros(switches.first), reach.gpus_behind])
    ranks_per_nic = -(-fabric.nodes.ranks // fabric.nodes.nics)
    for kind in (kind for kind in LinkKind if kind.in_network):
        if kind == LinkKind.NODE_LEAF:
            used, stops = (
                reach.nic_links[np.argsort(~reach.is_sole, kind="stable")],
                bool(reach.is_sole.any()),
            )
        else:
            used = np.flatnonzero((links.kind == kind) & (links.bytes_per_s > 0) & (behind[links.a] > 0))
            stops = False
        if len(used):
            gpus = ranks_per_nic if kind == LinkKind.NODE_LEAF else int(behind[links.a[used[0]]])
            blast = Blast(
                part=f"{link_title(fabric, kind)} link",
                is_switch=False,
                count=len(used),
                example=fabric.link_ends(2 * int(used[0]))[0],
                gpus_behind=gpus,
                gpus_cut_off=gpus if stops else 0,
                nodes_cut_off=int(stops),
                slowdown=None,
                nodes_attached=int(kind == LinkKind.NODE_LEAF),
            )
            found.append(_without(paced, blast, used[:1]))
    return found


def _without(paced: Paced, blast: Blast, lost: Longs) -> Blast:
    if blast.gpus_cut_off:
        return blast
    run = paced.traffic.run
    speed = run.fabric.links.bytes_per_s.copy()
    speed[lost] = 0
    try:
        hurt = pace(
            replace(run, fabric=replace(run.fabric, links=replace(run.fabric.links, bytes_per_s=speed)))
        )
    except InputError:  # the job ran on the whole fabric, so this is a partition
        nodes = -(-blast.gpus_behind // run.fabric.nodes.ranks)
        return replace(blast, gpus_cut_off=blast.gpus_behind, nodes_cut_off=nodes)
    # Hashes fall anew, and may fall better.
    return replace(blast, slowdown=max(0, hurt.step_s / paced.step_s - 1))
