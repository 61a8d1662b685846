"""An InfiniBand fabric for ibsim, in the format that ibnetdiscover prints."""

from collections.abc import Iterator
from functools import partial

from railwright.deploy.deployment import Deployment
from railwright.deploy.target import Files, Target, header, needs_network

_SOFTWARE = "ibsim 0.10"
_SWITCH_GUID, _NIC_GUID = 0x0200_0001_0000_0000, 0x0200_0002_0000_0000  # locally administered
_RATES = {200: "4xHDR", 100: "4xEDR", 56: "4xFDR", 40: "4xQDR", 20: "4xDDR", 0: "4xSDR"}
_MOST_PORTS = 254


def _rate(gbps: float) -> str:
    return next(rate for least, rate in _RATES.items() if gbps >= least - 1e-6)


def _net(deployment: Deployment) -> str:
    nics = [
        (name, port)
        for node, name in enumerate(deployment.host_names)
        for port in deployment.host_ports(node)
    ]
    ends: dict[int, list[tuple[str, int, str]]] = {}
    for switch in deployment.switches:
        for each in switch.ports:
            ends.setdefault(each.link, []).append(
                (f"S-{_SWITCH_GUID + switch.number:016x}", each.socket.number, switch.name)
            )
    # A port's GUID is one above its NIC's.
    for i, (name, port) in enumerate(nics):
        ends.setdefault(port.link, []).append((f"H-{_NIC_GUID + 2 * i:016x}", 1, f"{name} {port.device}"))
    gbps = (deployment.fabric.healthy_bytes_per_s[deployment.fabric.first_network_link :] * 8e-9).tolist()

    def cable(own: str, number: int, link: int) -> str:
        peer, peer_number, description = next(end for end in ends[link] if end[0] != own)
        return f'[{number}]\t"{peer}"[{peer_number}]\t\t# "{description}" lid 0 {_rate(gbps[link])}'

    lines = [f"# {header(_SOFTWARE)}"]
    for switch in deployment.switches:
        own, ports = (
            f"{_SWITCH_GUID + switch.number:016x}",
            max((p.socket.number for p in switch.ports), default=1),
        )
        lines += [
            "",
            f"switchguid=0x{own}",
            f'Switch\t{ports} "S-{own}"\t\t# "{switch.name}" base port 0 lid 0 lmc 0',
        ]
        lines += [cable(f"S-{own}", each.socket.number, each.link) for each in switch.ports]
    for i, (name, port) in enumerate(nics):
        own = f"{_NIC_GUID + 2 * i:016x}"
        lines += [
            "",
            f"caguid=0x{own}",
            f'Ca\t1 "H-{own}"\t\t# "{name} {port.device}"',
            cable(f"H-{own}", 1, port.link),
        ]
    return "\n".join(lines) + "\n"


def _files(deployment: Deployment) -> Files:
    yield "fabric.net", partial(_net, deployment)


def _needs(deployment: Deployment) -> str:
    if lack := needs_network(deployment):
        return lack
    if deployment.cluster.fabric.transport != "infiniband":
        return "the transport infiniband"
    widest = max(port.socket.number for switch in deployment.switches for port in switch.ports)
    return f"switches of at most {_MOST_PORTS} ports" if widest > _MOST_PORTS else ""


def _notes(deployment: Deployment) -> Iterator[str]:
    fabric = deployment.fabric
    if fabric.healthy_bytes_per_s[fabric.first_network_link :].max() > 25e9:
        yield "ibsim knows nothing faster than HDR, so faster links are written as HDR."
    if fabric.shape and fabric.shape.networks > 1:
        yield "Each plane or separate rail is a subnet, and needs an opensm of its own."
    nodes, ports = (
        len(deployment.host_ends) + fabric.switches.count,
        2 * (len(fabric.links) - fabric.first_network_link),
    )
    if nodes > 2048 or fabric.switches.count > 256:
        yield (
            f"Raise ibsim's limits: ibsim -N {nodes} -S {fabric.switches.count} -P {2 * ports + nodes} -s "
            "fabric.net."
        )


TARGET = Target(_SOFTWARE, _files, _needs, _notes)
