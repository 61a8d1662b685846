"""Which algorithm and protocol NCCL picks: the cheapest by its own estimate.

The figures are those of NCCL 2.30 (src/graph/tuning.cc). They only make the choice. NCCL estimates from the
hardware that it sees in the node, so it knows nothing of oversubscription or a dead spine, and neither does
this. Its graph search is approximated by the lesser of the scale-up and NIC bandwidths.
"""

from dataclasses import dataclass

from railwright.cluster.model import Cluster
from railwright.collectives.layout import Layout
from railwright.collectives.schedule import Collective

PROTOCOLS = ("ll", "ll128", "simple")

# Microseconds, for LL, LL128 and Simple.
_BASE_US = {"ring": (6.6, 14.0, 8.4), "tree": (6.8, 14.0, 8.4)}
_NVLINK_HOP_US = {"ring": (0.6, 1.9, 3.4), "tree": (0.6, 1.25, 4.0)}
_PCIE_HOP_US = {"ring": (1.0, 2.5, 5.7), "tree": (1.0, 1.9, 4.0)}
_NETWORK_HOP_US = {"ring": (2.7, 4.0, 14.0), "tree": (5.0, 8.5, 14.0)}
_POST_US = (1.0, 1.0, 3.0)
# Network plugins report a latency of their own, which pushes the choice towards trees. Assumed values.
_PLUGIN_US = {"efa": 75.0, "tcp": 25.0}
# Tenths of its peak that a tree reaches, for sizes from 64 B to 256 MiB in powers of two.
_TREE_TENTHS = (
    (10, 10, 10, 10, 9, 8, 7, 7, 7, 7, 6, 5, 4, 4, 5, 6, 7, 8, 9, 10, 10, 10, 10),
    (10, 10, 10, 10, 10, 9, 8, 8, 8, 7, 6, 6, 6, 6, 6, 6, 8, 9, 9, 9, 9, 10, 10),
    (9, 9, 9, 9, 9, 9, 9, 8, 7, 6, 6, 5, 5, 5, 5, 6, 7, 8, 7, 7, 8, 9, 9),
)


@dataclass(frozen=True)
class Generation:
    """Caps are in GB/s. Triples are for one island, two, and more."""

    channels: int
    ll_gbs: float
    ring_ll128_channel_gbs: float
    tree_ll128_channel_gbs: tuple[float, float, float]
    tree_channel_gbs: tuple[float, float, float]
    nvls_head_gbs: tuple[float, ...] = (0,)
    """The speeds that the graph search tries (src/graph/search.cc)."""
    nvls_efficiency: float = 0
    nvls_tree_channel_gbs: tuple[float, float, float] = (0, 0, 0)


_AMPERE = Generation(12, 87.7, 20, (20, 20, 20), (24, 23.6, 17.8))
_GENERATIONS = {
    "hopper": Generation(
        12,
        141,
        36.7,
        (36.7, 36.7, 29),
        (38.7, 41.4, 36),
        (60, 50, 40, 30, 24, 20, 15, 12, 11),
        0.85,
        (0, 57.7, 45.5),
    ),
    "blackwell": Generation(
        16,
        282,
        40,
        (55.6, 31.67, 20),
        (70, 42.8, 24),
        (90, 80, 70, 60, 50, 45, 40, 30, 24, 20),
        0.74,
        (0, 96, 80),
    ),
    "cdna": Generation(16, 141, 36.7, (36.7, 36.7, 29), (38.7, 41.4, 36)),  # RCCL, taken to be like Hopper
}
_LL_ACROSS_GBS = (39.0, 39.0, 20.4)


class Tuner:
    def __init__(self, cluster: Cluster, layout: Layout) -> None:
        node = cluster.node
        self.generation = _GENERATIONS.get(node.accelerator.architecture, _AMPERE)
        self.ranks, self.islands, self.local = layout.ranks, layout.islands, layout.island_ranks
        self.column = min(self.islands, 3) - 1
        self.over_nvlink = layout.domain_ranks >= self.local
        self.plugin_us = _PLUGIN_US.get(cluster.fabric.transport, 0.0)
        inside = (node.scale_up.bytes_per_s or 0) if self.over_nvlink else node.pcie.bytes_per_s
        self.inside_gbs = 0.8 * inside / 1e9 if self.local > 1 else float("inf")
        self.nics = min(32, max(1, node.nics * self.local // node.gpus))
        self.network_gbs = 0.96 * node.nic_speed_bytes_per_s * self.nics / 1e9

    def channels(self, algorithm: str) -> int:
        """Those of the graph search. NCCL runs two thread blocks for each."""
        if self.islands == 1:
            return self.generation.channels
        per_nic_gbs = self._peak_gbs(algorithm) / self.nics
        stays = self.generation is not _AMPERE and per_nic_gbs < 50 and self.nics > 4
        return min(32, self.nics * (2 if per_nic_gbs >= 25 and not stays else 1))

    def estimate_us(self, collective: Collective, algorithm: str, protocol: str, size_bytes: int) -> float:
        p = PROTOCOLS.index(protocol)
        if algorithm == "ring":
            latency_us, gbs = self._ring(collective, p, size_bytes)
        elif algorithm == "tree":
            latency_us, gbs = self._tree(p, size_bytes)
        elif algorithm == "pat":
            latency_us = 8 + self._log_islands * self._network_hop_us("tree", p) / 3.5 + 2.8 * self.ranks
            gbs = 0.75 * self._peak_gbs("ring")
        else:
            latency_us, gbs = self._in_switch(collective, algorithm)
        return latency_us + size_bytes / (1000 * gbs)

    @property
    def _log_islands(self) -> int:
        return self.islands.bit_length() - 1

    def _peak_gbs(self, algorithm: str) -> float:
        if self.islands == 1:
            return self.inside_gbs
        if algorithm == "ring":
            # One hop per island goes over a NIC in place of NVLink.
            return min(self.inside_gbs * self.local / max(1, self.local - 1), self.network_gbs)
        # Between two islands a tree sends half as much as it does between more.
        return min(self.inside_gbs, self.network_gbs * (2 if self.islands == 2 else 1))

    def _inside_hop_us(self, algorithm: str, p: int) -> float:
        return (_NVLINK_HOP_US if self.over_nvlink else _PCIE_HOP_US)[algorithm][p]

    def _network_hop_us(self, algorithm: str, p: int) -> float:
        return _NETWORK_HOP_US["tree" if self.local == 1 else algorithm][p] + self.plugin_us * (
            2 if p == 2 else 1
        )

    def _ll_cap_gbs(self) -> float:
        return self.generation.ll_gbs if self.islands == 1 else _LL_ACROSS_GBS[self.column]

    def _ring(self, collective: Collective, p: int, size_bytes: int) -> tuple[float, float]:
        peak, channels = self._peak_gbs("ring"), self.channels("ring")
        caps = (self._ll_cap_gbs(), channels * self.generation.ring_ll128_channel_gbs, peak)
        gbs = min(peak * (0.5, 0.92, 1)[p], caps[p])
        inside_us, network_us = self._inside_hop_us("ring", p), self._network_hop_us("ring", p)
        if collective in ("broadcast", "reduce"):
            return _BASE_US["ring"][p] + (inside_us if self.islands == 1 else self.ranks * network_us), gbs
        rounds = 2 if collective == "all_reduce" else 1
        steps, crossings = rounds * (self.ranks - 1), rounds * (self.islands - 1)
        inside_us = max(inside_us, _POST_US[p]) if crossings else inside_us
        latency_us = _BASE_US["ring"][p] + (steps - crossings) * inside_us + crossings * network_us
        if p == 2 and rounds == 2 and crossings and size_bytes >= 64 * 2 * channels * self.ranks:
            latency_us *= 1.4
        return latency_us, gbs * self.ranks / steps

    def _tree(self, p: int, size_bytes: int) -> tuple[float, float]:
        channels, generation = self.channels("tree"), self.generation
        gbs = min(0.92 * self._peak_gbs("tree"), channels * generation.tree_channel_gbs[self.column])
        if p == 0:
            gbs = min(gbs / 3.8, self._ll_cap_gbs())
        elif p == 1:
            share = 7 / 9 if self.islands == 1 else 120 / 128
            gbs = min(gbs * share, channels * generation.tree_ll128_channel_gbs[self.column])
        if 0 <= (power := size_bytes.bit_length() - 7) < len(_TREE_TENTHS[p]):
            gbs *= _TREE_TENTHS[p][power] / 10
        hops_us = (self.local - 1) * self._inside_hop_us("tree", p)
        hops_us += self._log_islands * self._network_hop_us("tree", p)
        return _BASE_US["tree"][p] + 2 * hops_us, gbs / 2

    def _in_switch(self, collective: Collective, algorithm: str) -> tuple[float, float]:
        generation, heads = self.generation, max(2, min(self.local, 32))
        speeds = generation.nvls_head_gbs
        peak_gbs = heads * next((gbs for gbs in speeds if heads * gbs <= self.inside_gbs), speeds[-1])
        gbs = peak_gbs * generation.nvls_efficiency * (heads - 1) / heads
        if collective != "all_reduce":
            return 25, gbs * (self.local - 1) / self.local
        gbs, latency_us = 2 * gbs, 25.0
        if algorithm == "nvls-tree":
            per_channel_gbs = generation.nvls_tree_channel_gbs[self.column]
            gbs = min(
                gbs,
                min(peak_gbs, self.network_gbs) * (2 if self.islands == 2 else 1),
                heads * per_channel_gbs,
            )
            latency_us += 25 + 2 * self._log_islands * (20.9 + 2 * self.plugin_us)
        elif algorithm == "sharp":
            has_nvls = gbs > 0 and self.local > 1
            gbs = min(gbs if has_nvls else self.inside_gbs, 2 * self.network_gbs)
            latency_us = 25 + 18 if has_nvls else 2 * (self.local - 1) * 2.8 + 30
        return latency_us, gbs * self.ranks / (2 * (self.ranks - 1))
