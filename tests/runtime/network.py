"""Hosts in network namespaces, joined by rails whose speed is shaped. Each rail has a switch of its own."""

import ctypes
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import railwright
from tests.deploy.machines import Machine
from tests.runtime.ranks import on_processes

MTU_BYTES = 1500


@dataclass(frozen=True)
class Network:
    hosts: list[Machine]
    switches: Machine
    rails: int

    def on_ranks(self, body, **settings):
        """What `body(communicator)` returns on each host, or the CommunicationError that it raises."""
        pids, rails = [host.pid for host in self.hosts], [f"rail{rail}" for rail in range(self.rails)]

        def joined(rank, folder):
            enter(pids[rank])
            chosen = {"rails": rails, "transport": "tcp", "timeout_s": 60, **settings}
            try:
                with railwright.connect(folder, rank, len(pids), **chosen) as communicator:
                    return body(communicator)
            except railwright.CommunicationError as error:
                return error

        return on_processes(len(pids), joined)

    def switch_command(self, script):
        """For a rank to run. The switch of rail r is `switch{r}`, and its port to host h is `r{r}h{h}`."""
        return ["nsenter", f"--target={self.switches.pid}", "-n", "sh", "-ec", script]


def enter(pid):
    with Path(f"/proc/{pid}/ns/net").open() as namespace:
        assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0


@contextmanager
def shaped_network(hosts, rails_mbps):
    with ExitStack() as stack:
        switches, *machines = (stack.enter_context(Machine()) for _ in range(hosts + 1))
        for rail, mbps in enumerate(rails_mbps):
            # The bucket holds 2 ms, which covers a late timer and is little beside a large message.
            shaping = f"root tbf rate {mbps}mbit burst {max(16_000, mbps * 250)} latency 50ms"
            switches.run(f"ip link add switch{rail} up type bridge")
            for number, machine in enumerate(machines):
                nic, port = f"rail{rail}", f"r{rail}h{number}"
                machine.plug(nic, switches, port)
                switches.run(f"ip link set {port} master switch{rail} up; tc qdisc add dev {port} {shaping}")
                machine.run(
                    f"ip address add 10.{rail}.0.{number + 1}/24 dev {nic}; "
                    f"ip link set {nic} mtu {MTU_BYTES} up; tc qdisc add dev {nic} {shaping}"
                )
        # A link counts as running only a moment after both its ends are up.
        for machine in (*machines, switches):
            machine.run("while ip -br link | grep -v '^lo ' | grep -q DOWN; do sleep 0.05; done")
        yield Network(machines, switches, len(rails_mbps))
