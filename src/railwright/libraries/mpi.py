"""MPI, after the fixed decisions of Open MPI 4.1.6 (ompi/mca/coll/tuned/coll_tuned_decision_fixed.c).

Only the main thresholds are kept. No measurement backs the constants.
"""

import math

from railwright.collectives.schedule import Collective
from railwright.libraries.constants import Constants
from railwright.libraries.costs import Terms
from railwright.libraries.library import Choice, Library

EAGER_BYTES = 8192

_LAUNCH_S = 0.3e-6
_INSIDE_HOP_S = 0.4e-6
_NETWORK_HOP_S = {"tcp": 20e-6, "efa": 15e-6}
_RDMA_HOP_S = 0.6e-6
_MESSAGE_S = 0.2e-6


class Mpi(Library):
    title = "MPI"
    protocols = ("eager", "rendezvous")
    settings = ("protocol",)

    def choose(self, collective: Collective, size_bytes: int, algorithm: str | None) -> Choice:
        algorithm = algorithm or self._default(collective, size_bytes)
        protocol: str = self.cluster.library.protocol
        if protocol == "auto":
            # This names the protocol of the largest message. The cost decides step by step.
            n = self.layout.ranks
            is_whole = algorithm in ("binomial", "recursive-doubling") and collective != "all_gather"
            is_block = algorithm in ("ring", "direct", "pairwise", "mesh") and collective not in (
                "send_recv",
                "broadcast",
                "reduce",
            )
            largest = size_bytes / (n if is_block else 1 if is_whole or collective == "send_recv" else 2)
            protocol = "rendezvous" if largest > EAGER_BYTES else "eager"
        return Choice(algorithm, protocol)

    def _default(self, collective: Collective, size_bytes: int) -> str:
        n = self.layout.ranks
        block_bytes = size_bytes / n
        match collective:
            case "all_reduce":
                if n >= 256 and size_bytes < 2048:
                    return "binomial"
                doubling_below = 8192 if n < 64 else 262144 if n < 256 else 16384
                return "recursive-doubling" if size_bytes < doubling_below else "halving-doubling"
            case "all_gather":
                if n >= 32 and block_bytes >= (1024 if n < 512 else 4096):
                    return "ring"
                return "recursive-doubling" if n.bit_count() == 1 else "bruck"
            case "reduce_scatter":
                return "halving-doubling"
            case "all_to_all":
                if n >= 16 and block_bytes < 1024:
                    return "bruck"
                return "pairwise" if 64 <= n < 1024 and block_bytes >= 262144 else "direct"
            case "broadcast" | "reduce":
                return "binomial"
        return "direct"

    def terms(self, collective: Collective, choice: Choice, constants: Constants) -> Terms:
        eager_bytes = {"eager": math.inf, "rendezvous": 0}.get(self.cluster.library.protocol, EAGER_BYTES)
        is_pipeline = choice.algorithm == "tree" or (
            collective in ("broadcast", "reduce") and choice.algorithm == "ring"
        )
        return Terms(
            launch_s=self.launch_s(_LAUNCH_S, constants),
            inside_hop_s=_INSIDE_HOP_S,
            network_hop_s=_NETWORK_HOP_S.get(self.cluster.fabric.transport, _RDMA_HOP_S),
            efficiency=self.link_efficiency(),
            inside_message_s=_MESSAGE_S,
            network_message_s=_MESSAGE_S,
            fill=2 if is_pipeline else 0,
            eager_bytes=eager_bytes,
        )

    def assumptions(self) -> list[str]:
        return [
            "MPI chooses as Open MPI 4.1 does, without node-aware algorithms. No measurement backs its fixed "
            f"costs or its eager limit of {EAGER_BYTES} bytes, and reducing is taken to cost no CPU time."
        ]
