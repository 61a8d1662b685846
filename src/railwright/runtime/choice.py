"""Which algorithm runs a call, by its size and by where the ranks are. Every rank must choose alike."""

from collections.abc import Sequence
from itertools import groupby

from railwright.collectives.layout import Layout
from railwright.collectives.schedule import Collective

# Up to here the number of steps matters, and beyond it the number of bytes.
_SMALL_BYTES = 64 * 1024
# A ring's slots should be no smaller than this, or its many steps cost more than they save.
_RING_SLOT_BYTES = 128 * 1024
_FEW_RANKS = 8


def layout_of_hosts(hosts: Sequence[str]) -> Layout:
    """Ranks count as sharing nodes only if they fill several, evenly and in order."""
    runs = [len(list(run)) for _, run in groupby(hosts)]
    if len(runs) == 1 or len(set(runs)) > 1:
        return Layout(len(hosts))
    return Layout(len(hosts), node_ranks=runs[0], domain_ranks=runs[0])


def choose_algorithm(collective: Collective, size_bytes: int, layout: Layout, *, is_one_host: bool) -> str:
    """The size is that of the larger buffer, as in nccl-tests."""
    ranks, is_small = layout.ranks, size_bytes <= _SMALL_BYTES
    suits_ring = size_bytes >= ranks * _RING_SLOT_BYTES
    match collective:
        case "send_recv":
            return "direct"
        case "all_to_all":
            # Taking turns keeps many large messages from meeting at one rank.
            return "pairwise" if ranks > _FEW_RANKS and suits_ring else "direct"
        case "broadcast" | "reduce":
            return "ring" if suits_ring else "binomial"
        # Two ranks that swap everything send no more than a ring does, and in shared memory are faster.
        case "all_reduce" if is_small or (ranks == 2 and is_one_host):
            return "recursive-doubling"
    if layout.node_ranks > 1 and not is_small:
        return "hierarchical-ring" if suits_ring else "hierarchical-nhr"
    if suits_ring:
        return "ring"
    return "mesh" if ranks <= _FEW_RANKS else "nhr"
