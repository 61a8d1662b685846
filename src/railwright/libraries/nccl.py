"""NCCL, and AMD's port of it."""

from railwright.arrays import Floats, ceil_div
from railwright.cluster.model import Cluster
from railwright.collectives.algorithms import ALGORITHMS
from railwright.collectives.algorithms.channels import channel_count
from railwright.collectives.layout import Layout
from railwright.collectives.schedule import Collective, bus_factor
from railwright.fabric.graph import LinkKind
from railwright.libraries.constants import Constants, Gpu, Network
from railwright.libraries.costs import Terms
from railwright.libraries.library import Choice, Library
from railwright.libraries.nccl_tuner import PROTOCOLS, Tuner

CURRENT_VERSION = "2.30.7"
_SINCE = {"pxn": (2, 12), "nvls": (2, 17), "nvls-tree": (2, 18), "pat": (2, 23)}
_IN_SWITCH = ("nvls", "nvls-tree", "sharp")
_TUNED = ("ring", "tree", "pat", *_IN_SWITCH)
_POINT_TO_POINT = ("all_to_all", "send_recv")
# Payload in flight per channel; and the size per channel below which NCCL uses fewer channels.
_WINDOW_BYTES = {"ll": 256 << 10, "ll128": 4_608_000, "simple": 4 << 20}
_CHANNEL_BYTES = {"ll": 512 * 8, "ll128": 640 * 8, "simple": 512 * 64}


class Nccl(Library):
    title = "NCCL"
    protocols = PROTOCOLS
    settings = ("version", "protocol", "channels", "nvls", "pxn")

    def __init__(self, cluster: Cluster, layout: Layout) -> None:
        super().__init__(cluster, layout)
        self.architecture = cluster.node.accelerator.architecture
        if self.architecture in ("ascend", "cpu"):
            remedy = f"Leave it out, to use {cluster.node.library}."
            raise cluster.error(
                "library.name", f"{self.title} does not run on {cluster.node.rank_noun}s", remedy
            )
        self.tuner = Tuner(cluster, layout)
        self.version = cluster.library.version or CURRENT_VERSION
        if not self.version.startswith("2."):
            remedy = f"Give one like {CURRENT_VERSION}."
            raise cluster.error("library.version", f"only version 2 of {self.title} is known", remedy)

    def _has(self, algorithm: str) -> bool:
        spec = self.cluster.library
        switched_on = {
            "nvls": spec.nvls and self.layout.island_ranks > 2,
            "nvls-tree": spec.nvls and self.layout.island_ranks > 2 and self.layout.islands > 1,
            "pxn": spec.pxn and self.layout.domain_ranks >= self.layout.node_ranks > 1,
            "pat": self.layout.island_ranks == 1,
            "sharp": self.cluster.fabric.sharp and self.layout.islands > 1,
        }
        if algorithm.startswith("nvls") and not self.tuner.generation.nvls_efficiency:
            return False
        new_enough = tuple(map(int, self.version.split("."))) >= _SINCE.get(algorithm, (0,))
        return new_enough and switched_on.get(algorithm, True)

    def choose(self, collective: Collective, size_bytes: int, algorithm: str | None) -> Choice:
        if collective in _POINT_TO_POINT:
            by_rail = collective == "all_to_all" and self.layout.islands > 1 and self._has("pxn")
            return Choice(algorithm or ("pxn" if by_rail else "direct"), "simple", self._channels("ring"))
        if self.layout.ranks == 1:
            return Choice(algorithm or "ring", "simple")
        usable = self._usable(collective)
        options = [
            (name, protocol)
            for name in ([algorithm] if algorithm else usable)
            for protocol in self._protocols(name)
        ]
        if forced := [option for option in options if option[1] == self.cluster.library.protocol]:
            options = forced

        def estimate_us(option: tuple[str, str]) -> float:
            # For an algorithm that NCCL does not have, take the protocol that it would give a ring.
            name = option[0] if option[0] in ("ring", "tree") or option[0] in usable else "ring"
            return self.tuner.estimate_us(collective, name, option[1], size_bytes)

        return self.sized(*min(options, key=estimate_us), size_bytes)

    def _usable(self, collective: Collective) -> list[str]:
        return [
            name for name in _TUNED if self._has(name) and ALGORITHMS[name].can_run(collective, self.layout)
        ]

    def options(self, collective: Collective) -> list[tuple[str, str]]:
        """The algorithms and protocols that a tuner may choose from."""
        return [(name, protocol) for name in self._usable(collective) for protocol in self._protocols(name)]

    def sized(self, name: str, protocol: str, size_bytes: int) -> Choice:
        """With the channels that NCCL gives this size."""
        wanted = (
            self._channels(name) if name in _IN_SWITCH else max(1, size_bytes // _CHANNEL_BYTES[protocol])
        )
        return Choice(name, protocol, min(self._channels(name), wanted))

    def _protocols(self, algorithm: str) -> tuple[str, ...]:
        if algorithm in (*_IN_SWITCH, "pat"):
            return ("simple",)
        # LL128 relies on 128-byte stores arriving whole, which PCIe and host memory do not promise.
        is_safe = self.tuner.over_nvlink and (self.cluster.node.gpudirect or self.layout.islands == 1)
        return PROTOCOLS if is_safe or self.cluster.library.protocol == "ll128" else ("ll", "simple")

    def _channels(self, algorithm: str) -> int:
        natural = 2 * self.tuner.channels("tree" if algorithm == "tree" else "ring")
        return min(16 if algorithm in _IN_SWITCH else min(natural, 32), self.cluster.library.channels or 64)

    def connections(self, collective: Collective, algorithm: str) -> int:
        if algorithm == "pxn":
            return min(self.layout.node_ranks, self.layout.domain_ranks)
        if algorithm in ("ring", "tree"):
            return ceil_div(self._channels(algorithm), channel_count(self.layout))
        return 2

    def keeps_to_rails(self, collective: Collective, algorithm: str) -> bool:
        return self._has("pxn") and (algorithm in ("ring", "tree", "nvls-tree") or collective == "send_recv")

    def terms(self, collective: Collective, choice: Choice, constants: Constants) -> Terms:
        gpu, k, protocol = constants.gpus[self.architecture], constants.nccl, choice.protocol
        network, across = self._network(constants), self.layout.islands > 1
        inside_us = {"ll": gpu.ll_hop_us, "ll128": gpu.ll128_hop_us, "simple": gpu.simple_hop_us}[protocol]
        network_us = (
            network.hop_us + {"ll": 0, "ll128": network.ll128_us, "simple": network.simple_us}[protocol]
        )
        ramp_us, fill, overlap = network.ramp_us if across else k.ring_ramp_us, 0.0, 1.0
        start_us = {"ll": 0, "ll128": k.ll128_start_us, "simple": k.simple_start_us}[protocol]
        if collective in _POINT_TO_POINT:
            start_us = 0
            inside_us, network_us = gpu.p2p_hop_us, network.hop_us * k.p2p_network_hops
            ramp_us, overlap = max(ramp_us, k.p2p_ramp_us), k.ring_overlap
        elif choice.algorithm in _IN_SWITCH:
            if self.layout.domain_reduces:
                start_us, inside_us = 0, gpu.nvls_hop_us
            ramp_us, fill = k.nvls_rank_us * self.layout.island_ranks, k.tree_fill
        elif choice.algorithm == "tree":
            ramp_us, fill = 0, k.tree_fill
        elif choice.algorithm == "ring":
            inside_us += (
                across * {"ll": k.ll_post_us, "ll128": k.ll128_post_us, "simple": k.simple_post_us}[protocol]
            )
            overlap = k.ring_overlap
        ranks, channels = self.layout.ranks, self.cluster.library.channels
        channel_gbs = self.tuner.generation.ring_ll128_channel_gbs
        return Terms(
            launch_s=self.launch_s(gpu.launch_us * 1e-6, constants),
            inside_hop_s=inside_us * 1e-6,
            network_hop_s=network_us * 1e-6,
            efficiency=self._efficiency(collective, choice, gpu, constants),
            start_s=start_us * 1e-6,
            inside_message_s=k.inside_message_us * 1e-6,
            network_message_s=k.network_message_us * 1e-6,
            overlap=overlap,
            ramp_s=ramp_us * 1e-6,
            fill=fill,
            copy_s_per_byte=0
            if fill or collective in ("send_recv", "broadcast", "reduce")
            else 1 / (ranks * gpu.copy_gbs * 1e9),
            least_s_per_byte=bus_factor(collective, ranks) / (channels * channel_gbs * 1e9)
            if channels
            else 0,
            window_bytes=_WINDOW_BYTES[protocol] * self.connections(collective, choice.algorithm),
        )

    def _network(self, constants: Constants) -> Network:
        return constants.network(self.cluster.fabric.transport, self.architecture)

    def _efficiency(self, collective: Collective, choice: Choice, gpu: Gpu, constants: Constants) -> Floats:
        k, node, algorithm = constants.nccl, self.cluster.node, choice.algorithm
        inside = {"ll": gpu.ll_efficiency, "ll128": gpu.ll128_efficiency, "simple": gpu.simple_efficiency}[
            choice.protocol
        ]
        # LL spends half of every 8 bytes on a flag.
        ll = min(
            0.5, self._network(constants).ll_node_gbs * 1e9 / (max(1, node.nics) * node.nic_speed_bytes_per_s)
        )
        outside = {"ll": ll, "ll128": k.ll128_network_efficiency, "simple": 1.0}[choice.protocol]
        pcie = {"ll": 0.5, "ll128": 120 / 128, "simple": 1.0}[choice.protocol]
        if collective in _POINT_TO_POINT:
            inside, outside = gpu.p2p_efficiency, k.p2p_network_efficiency
        elif algorithm == "tree":
            inside, outside = inside * k.tree_efficiency, outside * k.tree_network_efficiency
        elif algorithm in _IN_SWITCH and self.layout.domain_reduces:
            inside = gpu.nvls_efficiency * (1 if algorithm == "nvls" else k.nvls_tree_efficiency)
            outside = k.tree_network_efficiency if algorithm == "nvls-tree" else 1
        efficiency = self.link_efficiency()
        efficiency[LinkKind.SCALE_UP] = min(1, efficiency[LinkKind.SCALE_UP] * inside)
        efficiency[LinkKind.PCIE : LinkKind.NODE_LEAF] *= pcie
        efficiency[LinkKind.NODE_LEAF :] *= outside * self._network(constants).efficiency
        return efficiency

    def caveats(self, algorithm: str) -> list[str]:
        notes = super().caveats(algorithm)
        if algorithm in _SINCE and not self._has(algorithm):
            notes.append(
                f"{algorithm} was forced: {self.title} {self.version} would not run it with these settings."
            )
        return notes

    def assumptions(self) -> list[str]:
        notes = [
            f"{self.title} {self.version} chooses by its own cost model. Fixed costs and efficiencies "
            "are fitted to published nccl-tests runs."
        ]
        if self.layout.islands > 12:
            notes.append(
                "No healthy published run on RoCE or InfiniBand joins more than 12 NVLink domains; beyond "
                "that, the times of small and middle sizes are extrapolated."
            )
        if self.cluster.fabric.transport == "tcp" and self.layout.islands > 1:
            notes.append("TCP is fitted to Google's offloaded GPUDirect-TCPXO. Kernel TCP is far slower.")
        if self.cluster.library.protocol != "auto":
            notes.append(
                "library.protocol does not apply to all_to_all, send_recv, PAT or reduction in switches."
            )
        return notes


class Rccl(Nccl):
    title = "RCCL"

    def assumptions(self) -> list[str]:
        own = "RCCL is modelled as NCCL. Only large messages have been checked against measurements."
        return [own, *super().assumptions()[1:]]
