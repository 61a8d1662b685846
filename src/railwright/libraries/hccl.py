"""Huawei's HCCL. No usable hccl_test run is published, so every constant here is an assumption.

The choices follow its manual (hicann/hccl@09300b70, docs/zh/user_guide/hccl_env/HCCL_ALGO.md) as far as that
states them.
"""

from railwright.cluster.model import Cluster
from railwright.collectives.layout import Layout
from railwright.collectives.schedule import Collective
from railwright.libraries.constants import Constants
from railwright.libraries.costs import Terms
from railwright.libraries.library import Choice, Library

_LAUNCH_S = 20e-6
_INSIDE_HOP_S = 5e-6
_NETWORK_HOP_S = 15e-6
_MESSAGE_S = 1e-6
_RAMP_S = 10e-6


class Hccl(Library):
    title = "HCCL"

    def __init__(self, cluster: Cluster, layout: Layout) -> None:
        super().__init__(cluster, layout)
        if cluster.node.accelerator.architecture != "ascend":
            remedy = f"Leave it out, to use {cluster.node.library}."
            raise cluster.error("library.name", "HCCL runs only on Ascend", remedy)

    def choose(self, collective: Collective, size_bytes: int, algorithm: str | None) -> Choice:
        return Choice(algorithm or self._default(collective, size_bytes))

    def _default(self, collective: Collective, size_bytes: int) -> str:
        layout = self.layout
        in_one_domain = layout.ranks <= layout.domain_ranks
        if collective == "send_recv":
            return "direct"
        if collective == "all_to_all":
            return "direct" if in_one_domain else "pairwise"
        if collective in ("broadcast", "reduce"):
            return (
                "direct" if in_one_domain and layout.mesh else "binomial" if size_bytes < 1 << 20 else "ring"
            )
        if in_one_domain:
            return "mesh" if layout.mesh else "ring"
        if layout.islands.bit_count() == 1:
            return "hierarchical-hd"
        # The first generation falls back to rings. How later ones choose by size and scale is not stated.
        has_nhr = layout.domain_ranks >= layout.node_ranks and layout.islands >= 8
        return "hierarchical-nhr" if has_nhr else "hierarchical-ring"

    def terms(self, collective: Collective, choice: Choice, constants: Constants) -> Terms:
        return Terms(
            launch_s=self.launch_s(_LAUNCH_S, constants),
            inside_hop_s=_INSIDE_HOP_S,
            network_hop_s=_NETWORK_HOP_S,
            efficiency=self.link_efficiency(),
            inside_message_s=_MESSAGE_S,
            network_message_s=_MESSAGE_S,
            ramp_s=_RAMP_S,
            fill=2 if collective in ("broadcast", "reduce") and choice.algorithm == "ring" else 0,
        )

    def assumptions(self) -> list[str]:
        return [
            "No measurement backs the model of HCCL and Ascend: its fixed costs and efficiencies are assumed."
        ]
