"""The fabric as a lab of containers: FRR for each switch, and a small Linux for each host."""

from functools import partial

from railwright.deploy.deployment import Deployment
from railwright.deploy.names import slug
from railwright.deploy.target import Files, Target, header, needs_ethernet, render
from railwright.deploy.targets.host import host_mtu_bytes
from railwright.deploy.targets.switches import frr_files

_SOFTWARE = "containerlab (the schema of August 2026)"
_MANY = 200


def _lab(deployment: Deployment) -> str:
    hosts = {name: list(deployment.host_ports(node)) for node, name in enumerate(deployment.host_names)}
    ends: dict[int, list[str]] = {}
    for name, ports in hosts.items():
        for port in ports:
            ends.setdefault(port.link, []).append(f"{name}:{port.interface}")
    for switch in deployment.switches:
        for each in switch.ports:
            ends.setdefault(each.link, []).append(f"{switch.name}:{each.socket.name('linux')}")
    return render(
        "lab.clab.yml",
        header=header(_SOFTWARE),
        name=slug(deployment.cluster.name or "").lower().replace(".", "-")[:20].strip("-_"),
        switches=deployment.switches,
        hosts=hosts,
        links=ends.values(),
        mtu=host_mtu_bytes(deployment.cluster),
    )


def _files(deployment: Deployment) -> Files:
    yield "lab.clab.yml", partial(_lab, deployment)
    for path, make in frr_files(deployment):
        yield f"frr/{path}", make


def _notes(deployment: Deployment) -> list[str]:
    count = len(deployment.names)
    return (
        [f"The lab has {count:,} containers. Try it on a smaller copy: --set nodes=8."]
        if count > _MANY
        else []
    )


TARGET = Target(_SOFTWARE, _files, needs_ethernet, _notes)
