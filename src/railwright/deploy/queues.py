"""The QoS plan in the terms that switches and NICs are configured in."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

from railwright.deploy.deployment import Deployment, Switch, SwitchPort
from railwright.fabric.qos import ClassPlan, QosPlan


@dataclass(frozen=True)
class Queue:
    plan: ClassPlan
    percent: int
    """Of a busy link; 0 for a strict queue."""
    kmin_bytes: int
    kmax_bytes: int
    mark_percent: int

    @property
    def marks(self) -> bool:
        return self.plan.marking == "ecn"


def queues_of(qos: QosPlan, scale: float = 1) -> list[Queue]:
    weights = [0 if each.strict else each.weight for each in qos.classes]
    percents = [max(1, round(100 * weight / sum(weights))) if weight else 0 for weight in weights]
    if any(percents):
        percents[percents.index(max(percents))] += 100 - sum(percents)
    return [
        Queue(
            each,
            percent,
            round(each.ecn.kmin_bytes * scale),
            round(each.ecn.kmax_bytes * scale),
            max(1, round(100 * each.ecn.pmax)),
        )
        for each, percent in zip(qos.classes, percents, strict=True)
    ]


def profile_of(deployment: Deployment, port: SwitchPort) -> str:
    """Ports differ only if ECN thresholds go with their speed."""
    return f"roce{port.gbps:.0f}g" if deployment.cluster.fabric.qos.ecn_speed_bytes_per_s else "roce"


def profiles(deployment: Deployment, switch: Switch) -> dict[str, list[Queue]]:
    links = {profile_of(deployment, port): port.link for port in switch.ports}
    return {name: queues_of(deployment.qos, deployment.qos.ecn_scale[link]) for name, link in links.items()}


def lossless_priorities(qos: QosPlan) -> list[int]:
    return [each.priority for each in qos.classes if each.lossless]


@lru_cache(maxsize=1)  # every file of every switch asks
def priority_of_dscp(qos: QosPlan) -> Mapping[int, int]:
    return {dscp: qos.classes[qos.number_of_dscp(dscp)].priority for dscp in range(64)}


def dscps_by_priority(qos: QosPlan) -> dict[int, list[int]]:
    mapping = priority_of_dscp(qos)
    return {
        each.priority: [dscp for dscp in mapping if mapping[dscp] == each.priority] for each in qos.classes
    }


def pfc_flags(qos: QosPlan) -> str:
    return ",".join(str(int(priority in lossless_priorities(qos))) for priority in range(8))


def traffic_class_byte(qos: QosPlan, name: str) -> int:
    """The DSCP, and the two bits that allow ECN."""
    return 4 * qos.classes[qos.number(name)].dscp + 2
