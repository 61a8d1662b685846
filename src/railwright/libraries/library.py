"""What every library model provides."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from railwright.arrays import Floats
from railwright.cluster.model import Cluster
from railwright.collectives.layout import Layout
from railwright.collectives.schedule import Collective
from railwright.engines.wire import payload_efficiency
from railwright.fabric.graph import LinkKind
from railwright.libraries.constants import Constants
from railwright.libraries.costs import Terms


@dataclass(frozen=True)
class Choice:
    algorithm: str
    protocol: str = ""
    channels: int = 1


class Library(ABC):
    title: str
    protocols: tuple[str, ...] = ()
    settings: tuple[str, ...] = ()
    """The keys of the `library` section that it follows, besides name, algorithm and the launch."""

    def __init__(self, cluster: Cluster, layout: Layout) -> None:
        self.cluster, self.layout = cluster, layout
        protocol = cluster.library.protocol
        if protocol not in ("auto", *self.protocols):
            remedy = f"Choose from: {', '.join(('auto', *self.protocols))}."
            raise cluster.error("library.protocol", f"{self.title} has no protocol {protocol}", remedy)

    @abstractmethod
    def choose(self, collective: Collective, size_bytes: int, algorithm: str | None) -> Choice:
        """What the library would run. If `algorithm` is given, only the rest is chosen."""

    @abstractmethod
    def terms(self, collective: Collective, choice: Choice, constants: Constants) -> Terms: ...

    @abstractmethod
    def assumptions(self) -> list[str]:
        """Above all, how well measurements back the model for this cluster."""

    def connections(self, collective: Collective, algorithm: str) -> int:
        """How many connections share each transfer of the schedule."""
        return 1

    def keeps_to_rails(self, collective: Collective, algorithm: str) -> bool:
        return False

    def caveats(self, algorithm: str) -> list[str]:
        """What to know about a result by this algorithm."""
        if algorithm != "sharp":
            return []
        off = [] if self.cluster.fabric.sharp else ["SHARP was forced, although fabric.sharp is off."]
        return [*off, "No measurement backs the model of SHARP."]

    def unused_settings(self) -> list[str]:
        spec = self.cluster.library
        followed = {"name", "algorithm", "launcher", "launch_time_s", *self.settings}
        keys = sorted(spec.model_dump(exclude_defaults=True).keys() - followed)
        return [f"library.{key} has no effect on the model of {self.title}." for key in keys]

    def link_efficiency(self) -> Floats:
        """Per kind of link, what headers and the NICs leave of its line rate."""
        efficiency = payload_efficiency(self.cluster)
        efficiency[LinkKind.NODE_LEAF] *= self.cluster.node.nic_efficiency
        return efficiency

    def launch_s(self, usual_s: float, constants: Constants) -> float:
        """The library's own launch, which is `usual_s` unless the file says, and what the caller adds."""
        given_s = self.cluster.library.launch_time_s
        costs_us = {
            "nccl-tests": 0,
            "pytorch": constants.nccl.pytorch_us,
            "single-process": constants.nccl.per_gpu_launch_us * (self.cluster.node.gpus - 1),
        }
        return (usual_s if given_s is None else given_s) + costs_us[self.cluster.library.launcher] * 1e-6
