"""Running hosts against the cluster file."""

from collections.abc import Iterator

from railwright.deploy.queues import lossless_priorities
from railwright.deploy.target import needs_ethernet
from railwright.deploy.targets import hccl, nccl
from railwright.deploy.targets.host import host_mtu_bytes
from railwright.doctor import needs
from railwright.doctor.case import Case, by_host
from railwright.doctor.rule import Hit, Need, Unchecked, rule
from railwright.facts.base import Fact
from railwright.facts.job import Setting
from railwright.facts.network import Interface, Qos


@rule(
    "plan.host-drift",
    Need("`--cluster` for Ethernet, and `ip -j addr`", lambda c: c.fabric and _live_interfaces(c)),
    needs.NCCL_TROUBLE,
    80,
    ("slow", "retries", "rdma connect", "resends"),
)
def host_drift(case: Case) -> Iterator[Hit | Unchecked]:
    """A running host's addresses, MTU, PFC or library settings are not those of the plan.

    Only hosts that have at least one of their planned addresses are held to it.
    """
    interfaces = by_host(_live_interfaces(case))
    if not interfaces or not (plan := case.deployment):
        return
    nodes, queues = {name.lower(): node for node, name in enumerate(plan.host_names)}, by_host(case.of(Qos))
    is_any, settings = False, by_host(case.of(Setting))
    for host, own in ({} if needs_ethernet(plan) else interfaces).items():
        node, is_npu = nodes.get(host.lower()), plan.cluster.library_name == "hccl"
        ports = {
            f"NPU{p.nic}" if is_npu else p.interface: p
            for p in (() if node is None else plan.host_ports(node))
        }
        held = {address.partition("/")[0] for each in own for address in each.addresses}
        if not held & {port.address for port in ports.values()}:
            continue
        is_any = True
        pairs: list[tuple[Fact, str, str, object, object]] = []
        for each in (each for each in own if each.name in ports):
            port, has = ports[each.name], [a.partition("/")[0] for a in each.addresses if "." in a]
            address = port.address if port.address in has else ", ".join(has) or "none"
            pairs.append((each, each.name, "The address", address, port.address))
            pairs.append(
                (each, each.name, "The MTU", each.mtu, max(each.mtu or 0, host_mtu_bytes(plan.cluster)))
            )
        for qos in (qos for qos in queues.get(host, []) if qos.subject in ports):
            lossless = None if qos.lossless is None else list(qos.lossless)
            pairs.append((qos, qos.subject, "PFC", lossless, list(lossless_priorities(plan.qos))))
            pairs.append((qos, qos.subject, "Trust", qos.trust or None, "dscp"))
        wanted = {name: str(value) for name, value, _ in (hccl if is_npu else nccl).settings(plan)}
        last = {s.name: s for s in settings.get(host, []) if s.name in wanted}
        pairs += [(s, "", name, s.value, wanted[name]) for name, s in last.items()]
        for fact, subject, what, value, planned in pairs:
            if value is not None and value != planned:
                fix = "Apply the host's files of a new export, or change the cluster file."
                summary = f"{what} is {value}, where the plan has {planned}."
                yield Hit([fact], subject, summary, fix, "error", group=what)
    if not is_any:
        yield Unchecked("no host has an address of the plan")


def _live_interfaces(case: Case) -> list[Interface]:
    return [each for each in case.of(Interface) if not each.on_switch]
