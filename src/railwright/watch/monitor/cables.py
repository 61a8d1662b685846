"""Which port leads to which, by the best word that there is: a host's, a switch's, or the plan's."""

from collections.abc import Iterator, Sequence
from enum import IntEnum

from railwright.cluster.model import Cluster
from railwright.deploy.deployment import Deployment
from railwright.deploy.survey import Plug, Sighting, plain_port
from railwright.doctor.wiring import PlannedWiring
from railwright.fabric.build import build_fabric
from railwright.facts.base import Origin
from railwright.facts.network import Neighbour

End = tuple[str, str]
"""A host or a switch, and its port."""

_MOST_ENDS = 4_000_000
_PLANNED = Neighbour(Origin("the cluster file", 0, "", ""), "", "", "")


class Trust(IntEnum):
    PLAN = 0
    SWITCH = 1
    HOST = 2
    """Only a host knows what its agent calls its port."""


class Plan:
    def __init__(self, cluster: Cluster) -> None:
        deployment = Deployment(build_fabric(cluster))
        self._wiring = PlannedWiring(deployment)
        self._given = dict(zip(deployment.names, deployment.given_names, strict=True))
        self.hosts = deployment.given_names[: cluster.nodes]
        self._spelled: dict[Plug, End] = {}

    def cables(self, device: str, ports: Sequence[str]) -> Iterator[tuple[End, End]]:
        """A far end has the plan's name until its own device has reported."""
        plugs = [Plug(device, plain_port(port)) for port in ports]
        planned = self._wiring.translate([Sighting(plug, plug, None, _PLANNED) for plug in plugs])
        for port, each in zip(ports, planned, strict=True):
            if far := self._wiring.peers.get(each.near):
                self._spelled[each.near] = device, port
                yield (device, port), self._spelled.get(far, (self._given[far.device], far.port))


class Cables:
    def __init__(self) -> None:
        self.peers: dict[End, End] = {}
        self._doubted: dict[End, Trust] = {}
        self._stated: set[End] = set()
        """Ends of which their own hosts have spoken. Nobody else's word changes where they lead."""

    def join(self, near: End, far: End, trust: Trust) -> None:
        if trust == Trust.HOST:
            self._state(near, far)
            return
        known = [end for end in (near, far) if end in self.peers]
        if any(self._doubted.get(end, Trust.HOST) > trust for end in known):
            return
        for end in known:
            self.cut(end)
        if len(self.peers) < _MOST_ENDS:
            self.peers[near], self.peers[far] = far, near
            self._doubted[near] = self._doubted[far] = trust

    def _state(self, near: End, far: End) -> None:
        self.cut(near)
        rival = self.peers.get(far, near)
        if len(self.peers) >= _MOST_ENDS or (rival != near and far in self._stated):
            return
        # Of two hosts that name one switch port, each is believed about its own end.
        if rival != near and rival not in self._stated:
            self.cut(far)
        self.peers[near] = far
        self.peers.setdefault(far, near)
        self._stated.add(near)

    def cut(self, end: End) -> None:
        far = self.peers.get(end, end)
        is_mutual = self.peers.get(far) == end and far not in self._stated
        for each in (end, far) if is_mutual else (end,):
            self.peers.pop(each, None)
            self._doubted.pop(each, None)
        self._stated.discard(end)

    def rename(self, old: End, new: End) -> None:
        if old != new and (far := self.peers.get(old)):
            self.cut(old)
            self.join(new, far, Trust.SWITCH)
