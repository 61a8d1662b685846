"""Real FRR routers, and Linux hosts around them, set up from nothing but the exported files."""

import json
import re
import select
import socket
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import permutations
from shlex import quote

import pytest
from ruamel.yaml import YAML

import railwright as rw
from tests.deploy.machines import Machine, eventually, require, rows_of
from tests.helpers import fabric_of

FRR_INIT = "/usr/lib/frr/frrinit.sh"
PORT = 4791
# A full RoCE packet with its transport header, RDMA header and checksum. It may not be fragmented.
PACKET_BYTES = 4096 + 12 + 16 + 4
IP_MTU_DISCOVER, IP_PMTUDISC_DO = 10, 2


@dataclass(frozen=True)
class Lab:
    machines: dict[str, Machine]
    nics: dict[tuple[str, str], str]
    """The address of each host's interface."""
    ports: dict[tuple[str, str], list[str]]
    """The interfaces of one device that lead to another."""
    listeners: dict[str, socket.socket]

    def next_hops(self, switch, address):
        """The neighbours among which the kernel spreads traffic, once for each link."""
        found = self.machines[switch].run(f"ip -j route get fibmatch {address}", check=False)
        hops = [hop for route in json.loads(found or "[]") for hop in route.get("nexthops", [route])]
        peers = {name: b for (a, b), names in self.ports.items() if a == switch for name in names}
        return sorted(peers[hop["dev"]] for hop in hops)

    def lost(self, pairs, flows=1):
        """The pairs of a sender and an address between which any flow lost its packet."""
        for host, source, address in pairs:
            for _ in range(flows):
                with self.machines[host].udp_socket() as sender:
                    if not _arrives(sender, source, address, self.listeners[address]):
                        return [(host, source, address)]  # one is enough, and each costs a wait
        return []

    def all_pairs(self):
        """From each NIC's own address, as RDMA sends; and from none, as most programs do."""
        return [
            (host, source, address)
            for ((host, _), own), ((other, _), address) in permutations(self.nics.items(), 2)
            for source in (own, "")
            if host != other
        ]

    def sent(self, switch, name):
        link = json.loads(self.machines[switch].run(f"ip -j -s link show {name}"))[0]
        return link["stats64"]["tx"]["bytes"]

    def vtysh(self, switch, command):
        return json.loads(self.machines[switch].run(f"vtysh -c '{command} json'"))


def _arrives(sender, source, address, listener):
    sender.setsockopt(socket.IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO)
    sender.bind((source, 0))
    packet = f"{source} {sender.getsockname()}".encode().ljust(PACKET_BYTES)
    with suppress(OSError):
        sender.sendto(packet, (address, PORT))
        while select.select([listener], [], [], 1)[0]:
            if listener.recv(2 * PACKET_BYTES) == packet:
                return True
    return False


def _interface(port):
    return port.replace("nic", "rdma").replace("p", "swp")


def _start_router(machine, frr, name):
    """As Debian starts it, in folders that only this machine sees."""
    machine.run(f"""
        for folder in /etc/frr /run /var/log; do mount -t tmpfs tmpfs $folder; done
        cp {quote(str(frr))}/daemons {quote(str(frr / name))}/frr.conf /etc/frr
        touch /etc/frr/vtysh.conf
        {quote(str(frr / name))}/interfaces.sh
        mount -t tmpfs tmpfs /var/tmp
        vtysh --dryrun -f /etc/frr/frr.conf
        {FRR_INIT} start >/dev/null 2>&1 &
    """)


def _start_host(machine, folder, name):
    """What systemd-networkd would make of the netplan file."""
    plan, commands = YAML(typ="safe").load(folder / name / "netplan.yaml")["network"]["ethernets"], []
    for interface, each in plan.items():
        commands += [f"ip link set {interface} mtu {each['mtu']} up"]
        commands += [f"ip address add {address} dev {interface}" for address in each["addresses"]]
        for kind, entries in (("route", each["routes"]), ("rule", each["routing-policy"])):
            commands += [f"ip {kind} add " + " ".join(f"{k} {v}" for k, v in n.items()) for n in entries]
    # The other settings belong to no namespace, and would change the real host.
    commands += [f"sysctl -q --pattern '^net' -p {quote(str(folder))}/sysctl.conf"]
    machine.run("\n".join(commands))
    return {(name, interface): each["addresses"][0].partition("/")[0] for interface, each in plan.items()}


@contextmanager
def running(fabric, folder):
    require(FRR_INIT, "vtysh", "sysctl", "tc")
    rw.export(fabric, "frr,host,cables", folder)
    cables = rows_of(folder / "cables/compute.csv")
    with ExitStack() as stack:
        names = sorted({cable[f"{side}_device"] for cable in cables for side in "ab"})
        lab = Lab({name: stack.enter_context(Machine()) for name in names}, {}, {}, {})
        for cable in cables:
            a, b = cable["a_device"], cable["b_device"]
            near, far = _interface(cable["a_port"]), _interface(cable["b_port"])
            lab.machines[a].plug(near, lab.machines[b], far)
            lab.ports.setdefault((a, b), []).append(near)
            lab.ports.setdefault((b, a), []).append(far)
        for name, machine in lab.machines.items():
            if (folder / "frr" / name).exists():
                _start_router(machine, folder / "frr", name)
            else:
                lab.nics.update(_start_host(machine, folder / "host", name))
        for (host, _), address in lab.nics.items():
            lab.listeners[address] = stack.enter_context(lab.machines[host].udp_socket())
            lab.listeners[address].bind((address, PORT))
        yield lab


def shortest_next_hops(lab, address, leaf):
    """By a breadth-first search of the cables between switches."""
    hosts = {host for host, _ in lab.nics}
    links = {pair: len(names) for pair, names in lab.ports.items() if hosts.isdisjoint(pair)}
    distance, found = {leaf: 0}, {}
    for near in (queue := [leaf]):
        for (a, b), count in links.items():
            if a == near and b not in distance:
                distance[b] = distance[a] + 1
                queue.append(b)
            if a == near and distance[b] > distance[a]:
                found.setdefault((b, address), []).extend([a] * count)
    return {key: sorted(hops) for key, hops in found.items()}


def expect_shortest_paths(lab):
    """From every leaf, and from every switch that traffic between leaves can pass."""
    expected = {}
    for (host, interface), address in lab.nics.items():
        leaf = next(b for (a, b), names in lab.ports.items() if a == host and interface in names)
        hops = shortest_next_hops(lab, address, leaf)
        for switch in (passed := [switch for switch, _ in hops if switch.startswith("leaf")]):
            expected[switch, address] = hops[switch, address]
            passed += {hop for hop in hops[switch, address] if hop != leaf and hop not in passed}
    eventually(lambda: {key: lab.next_hops(*key) for key in expected}, expected)
    return expected


def test_a_two_tier_rail_fabric(tmp_path):
    fabric = fabric_of(6, {"preset": "dgx-h100", "gpus": 2}, transport="roce", switch={"ports": 8})
    with running(fabric, tmp_path) as lab:
        hops, far = expect_shortest_paths(lab), lab.nics["node5", "rdma0"]
        # Half of a leaf's eight ports go up: two to each of two spines.
        assert hops["leaf0", far] == ["spine0", "spine0", "spine1", "spine1"]
        eventually(lambda: lab.lost(lab.all_pairs()), [])

        for (host, interface), own in lab.nics.items():
            for address in (address for (other, _), address in lab.nics.items() if other != host):
                route = json.loads(lab.machines[host].run(f"ip -j route get {address} from {own}"))
                assert route[0]["dev"] == interface

        # FRR prints its configuration in its own order, with more and with less than it was given.
        def drift():
            shown = lab.machines["leaf1"].run("vtysh -c 'show running-config'")
            # vtysh prints the name of the system, which here is not the router's own.
            (tmp_path / "running").write_text(re.sub("hostname .*", "hostname leaf1", shown))
            diagnosis = rw.diagnose(tmp_path / "running", cluster=fabric.cluster)
            return diagnosis.checks["plan.drift"], [finding.summary for finding in diagnosis.findings]

        assert drift() == ("pass", [])
        lab.machines["leaf1"].run("vtysh -c configure -c 'router bgp' -c 'bgp router-id 192.0.2.1'")
        assert "`bgp router-id 192.0.2.1` should be" in drift()[1][0]
        expect_shortest_paths(lab)

        # Flows that differ only in their source port, as queue pairs do, use every uplink.
        pair, uplinks = [("node0", lab.nics["node0", "rdma0"], far)], ["swp5", "swp6", "swp7", "swp8"]

        def idle_uplinks():
            before = {name: lab.sent("leaf0", name) for name in uplinks}
            lost = lab.lost(pair, flows=400)
            return lost or [n for n in uplinks if lab.sent("leaf0", n) - before[n] < 40 * PACKET_BYTES]

        eventually(idle_uplinks, [])

        # Spine 0 loses leaf 0 altogether, so the other leaves have to avoid it too.
        for name in lab.ports["spine0", "leaf0"]:
            lab.machines["spine0"].run(f"ip link set {name} down")
        eventually(lambda: lab.next_hops("leaf0", far), ["spine1"] * 2)
        eventually(lambda: lab.next_hops("leaf2", lab.nics["node0", "rdma0"]), ["spine1"] * 2)
        eventually(lambda: lab.lost(lab.all_pairs(), flows=4), [])

        # With the kernel's next-hop groups, the routes stayed narrow after this.
        for name in lab.ports["spine0", "leaf0"]:
            lab.machines["spine0"].run(f"ip link set {name} up")
        expect_shortest_paths(lab)


def test_a_three_tier_fabric(tmp_path):
    node = {"preset": "dgx-h100", "gpus": 1}
    fabric = fabric_of(8, node, transport="roce", topology="tor", tiers=3, switch={"ports": 4})
    with running(fabric, tmp_path) as lab:
        hops, far, near = expect_shortest_paths(lab), lab.nics["node7", "rdma0"], lab.nics["node0", "rdma0"]
        assert [hops[switch, far] for switch in ("leaf0", "spine0", "core0", "spine2")] == [
            ["spine0", "spine1"],
            ["core0", "core0"],
            ["spine2", "spine2"],
            ["leaf3"],
        ]
        eventually(lambda: lab.lost(lab.all_pairs()), [])
        eventually(lambda: [peer["status"] for peer in lab.vtysh("leaf0", "show bfd peers")], ["up"] * 2)

        # This link keeps its carrier, and loses every packet.
        for a, b in permutations(["leaf0", "spine0"]):
            lab.machines[a].run(f"tc qdisc add dev {lab.ports[a, b][0]} root pfifo limit 0")
        eventually(lambda: lab.next_hops("leaf0", far), ["spine1"])
        eventually(lambda: lab.next_hops("leaf3", near), ["spine3"])
        eventually(lambda: lab.lost(lab.all_pairs(), flows=4), [])


@pytest.mark.parametrize("target", ["frr", "sonic"])
def test_frr_accepts_the_configuration_of_tenants(tmp_path, target):
    """Its syntax only, since many kernels lack VRFs."""
    require("vtysh")
    tenants = {"tenants": {"red": "0-2", "blue": "4-5"}}
    fabric = {"transport": "roce", "switch": {"ports": 8, "speed": "800G"}}
    cluster = rw.load_cluster({"nodes": 6, "node": "dgx-h100", "fabric": fabric, "addresses": tenants})
    rw.export(rw.build_fabric(cluster), target, tmp_path)
    with Machine() as machine:
        for name in ("leaf0", "spine0"):
            file = tmp_path / target / name / "frr.conf"
            assert file.read_text().count(" vrf ") == 2
            machine.run(f"vtysh --dryrun -f {quote(str(file))}")
