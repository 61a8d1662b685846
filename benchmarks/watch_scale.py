"""A controller and a relay at scale, on loopback with mutual TLS: python -m benchmarks.watch_scale

The controller, the relay and etcd are real processes. The hosts' counters are made up. Needs Linux, two cores
and, for the failover, etcd. Prints a Markdown table, and exits with 1 if a target is missed.
"""

import argparse
import asyncio
import io
import logging
import os
import re
import shutil
import signal
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from benchmarks.watch_fleet import NICS, Sender, sending
from railwright.watch.plane.certificates import issue_certificates, read_holders
from railwright.watch.plane.client import Upstream, operate
from railwright.watch.plane.limits import room_for_streams
from tests.watch.etcd_cluster import Etcd
from tests.watch.services import Service

POD, PATIENCE_S = 500, 60
*OTHER_CORES, CORE = sorted(os.sched_getaffinity(0))


def _end(service: Service) -> None:
    with redirect_stdout(io.StringIO()):  # its log is for tests
        service.__exit__()


def cpu_s(service: Service) -> float:
    fields = Path(f"/proc/{service.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def peak_mb(service: Service) -> float:
    status = Path(f"/proc/{service.process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


async def seconds_until(holds: Callable[[], object], since_s: float) -> float:
    while not holds():
        if time.monotonic() - since_s > PATIENCE_S:
            sys.exit(f"Gave up after {PATIENCE_S} s.")
        await asyncio.sleep(0.05)
    return time.monotonic() - since_s


async def settled(senders: Sequence[Sender], since_s: float) -> float:
    return await seconds_until(lambda: all(each.settled_s > since_s for each in senders), since_s)


class Bench:
    def __init__(self, folder: Path, hosts: int, steady_s: float) -> None:
        self.folder, self.hosts, self.steady_s, self.has_missed = folder, hosts, steady_s, False
        pods = [range(first, min(first + POD, hosts)) for first in range(0, hosts, POD)]
        relays = [f"pod{i}=node[{pod[0]}-{pod[-1]}]" for i, pod in enumerate(pods)]
        words = {"controller": ["c"], "operator": ["o"], "relay": relays, "agent": [f"node[0-{pods[0][-1]}]"]}
        issue_certificates(folder, [each for role in words for each in read_holders(role, words[role])])
        self.pods, self.agents = [Sender(pod) for pod in pods], pods[0]

    def row(self, what: str, result: str, target: str = "", is_met: bool = True) -> None:
        print(f"| {what} | {result}{'' if is_met else ' (missed)'} | {target} |", flush=True)
        self.has_missed |= not is_met

    @contextmanager
    def pinned(self, *arguments: object) -> Iterator[Service]:
        """A process inherits its cores, for all the threads that it will have."""
        with ExitStack() as stack:
            os.sched_setaffinity(0, [CORE])
            service = Service(*arguments).__enter__()
            stack.callback(_end, service)
            os.sched_setaffinity(0, OTHER_CORES or [CORE])
            yield service

    def controller(self, state: str, *options: str, listen: str = "127.0.0.1:0") -> Any:
        own = "--listen", listen, "--state", self.folder / state, "--tls", self.folder / "controller/c"
        return self.pinned("controller", *own, *options)

    def replaying(self, address: str) -> Any:
        return sending(
            self.pods, [Upstream(address, self.folder / f"relay/pod{i}") for i in range(len(self.pods))]
        )

    async def status(self, address: str) -> dict[str, Any]:
        return await asyncio.to_thread(
            operate, Upstream(address, self.folder / "operator/o"), "status", {}, 30
        )

    async def steady(self, address: str, service: Service, hosts: int) -> list[dict[str, Any]]:
        """An operator asks for the status every two seconds meanwhile."""
        seen = [await self.status(address)]
        began_s, used_s, waits_s = time.monotonic(), cpu_s(service), []
        while time.monotonic() - began_s < self.steady_s:
            await asyncio.sleep(2 - sum(waits_s[-1:]) % 1)
            asked_s = time.monotonic()
            seen.append(await self.status(address))
            waits_s.append(time.monotonic() - asked_s)
        span_s = time.monotonic() - began_s
        per_s = (seen[-1]["load"]["reports"] - seen[0]["load"]["reports"]) / span_s
        share = (cpu_s(service) - used_s) / span_s
        # The reports come in bursts, and one may fall either side of the end.
        self.row("Reports taken a second", f"{per_s:,.0f}", f"{hosts:,}", per_s > hosts * (1 - 1.2 / span_s))
        self.row(f"CPU of the {service.arguments[0]}", f"{share:.0%} of a core", "one core", share < 1)
        self.row("`railwright status`'s call, at worst", f"{max(waits_s):.2f} s")
        return seen

    async def flapping(self, service: Service) -> None:
        """The worst case: each change of a port is held against all the others."""
        began_s, used_s = time.monotonic(), cpu_s(service)
        for second in range(8):
            self.pods[0].set_port_down(None if second % 2 else 3)
            await asyncio.sleep(1)
        share = (cpu_s(service) - used_s) / (time.monotonic() - began_s)
        self.row("CPU while a port changes its state every second", f"{share:.0%} of a core")

    async def check_alive(self, address: str, hosts: int, *services: Service) -> None:
        alive = sum(host["alive"] for host in (await self.status(address))["hosts"])
        lapses = sum(each.log.count("opened host.silent") for each in services)
        result = f"{alive:,} alive, {lapses} alerts"
        self.row("Live hosts expired", result, "none", alive == hosts and not lapses)

    async def alone(self) -> None:
        self.row(f"**One controller, {self.hosts:,} hosts, {NICS * self.hosts:,} NICs**", "")
        with self.controller("alone") as first:
            address = first.address
            async with self.replaying(address):
                self.row(
                    "From cold until every host is known",
                    f"{await settled(self.pods, time.monotonic()):.1f} s",
                )
                await asyncio.sleep(min(15, self.steady_s))  # the rules on facts get round all hosts
                seen = await self.steady(address, first, self.hosts)
                self.row(
                    "A run of the rules", f"{statistics.median(s['load']['tick_s'] for s in seen):.2f} s"
                )
                self.pods[-1].corrupt(0, "mlx5_5")
                found_s = await seconds_until(lambda: "opened network." in first.log, time.monotonic())
            async with self.replaying(address):
                self.row(
                    "All relays reconnect at once", f"{await settled(self.pods, time.monotonic()):.1f} s"
                )
                await asyncio.sleep(min(12, self.steady_s))  # longer than a lease
                opened = re.findall(r"opened (\S+) at (.*?): ", first.log)
                place = f"node{POD * (len(self.pods) - 1)}/mlx5_5"
                is_right = len(opened) == 1 and place in opened[0][1]
                result = f"{len(opened)} in {found_s:.1f} s: {opened[0][0]} at {opened[0][1]}"
                self.row("Alerts, with one planted fault", result, f"1, at {place}", is_right)
                memory_mb = peak_mb(first)
                first.process.kill()
                first.process.wait()
                killed_s = time.monotonic()
                with self.controller("alone", listen=address) as second:
                    self.row(
                        "From SIGKILL until every host is known again",
                        f"{await settled(self.pods, killed_s):.1f} s",
                    )
                    await asyncio.sleep(min(12, self.steady_s))
                    await self.flapping(second)
                    await self.check_alive(address, self.hosts, first, second)
                    memory_mb = max(memory_mb, peak_mb(second))
                    self.row("Peak memory", f"{memory_mb:,.0f} MB", "2,000 MB", memory_mb < 2000)

    async def relayed(self) -> None:
        count = len(self.agents)
        self.row(f"**One relay, {count} agents' streams**", "")
        senders = [Sender(range(number, number + 1)) for number in self.agents]
        options = "--listen", "127.0.0.1:0", "--tls", self.folder / "relay/pod0"
        with (
            self.controller("relayed") as top,
            self.pinned("relay", *options, "--controller", top.address) as relay,
        ):
            upstreams = [Upstream(relay.address, self.folder / f"agent/node{n}") for n in self.agents]
            async with sending(senders, upstreams):
                self.row("All connect at once", f"{await settled(senders, time.monotonic()):.1f} s")
                await asyncio.sleep(3)
                before = sum(each.streams for each in senders)
                await self.steady(top.address, relay, count)
                broken = sum(each.streams for each in senders) - before
                self.row("Streams that broke", str(broken), "0", not broken)
                await self.check_alive(top.address, count, top)
                self.row("Peak memory", f"{peak_mb(relay):,.0f} MB")

    async def elected(self) -> None:
        if not shutil.which("etcd"):
            self.row("**Failover**", "not run: it needs etcd", is_met=False)
            return
        self.row(f"**Three controllers and three etcd members, {self.hosts:,} hosts**", "")
        with ExitStack() as stack:
            etcd = ",".join(stack.enter_context(Etcd(self.folder, 3)).addresses)
            everyone = [stack.enter_context(self.controller(name, "--etcd", etcd)) for name in "abc"]
            left, addresses = list(everyone), ",".join(each.address for each in everyone)

            def leaders() -> list[Service]:
                return [each for each in left if "Leading" in each.log]

            async with self.replaying(addresses):
                await settled(self.pods, time.monotonic())
                for number in (signal.SIGKILL, signal.SIGSTOP):
                    left.remove(leader := leaders()[0])
                    leader.process.send_signal(number)
                    lost_s = time.monotonic()
                    gap_s = await seconds_until(leaders, lost_s)
                    self.row(f"From {number.name} until another leads", f"{gap_s:.1f} s", "10 s", gap_s < 10)
                    self.row("and until it knows every host", f"{await settled(self.pods, lost_s):.1f} s")
                await asyncio.sleep(min(12, self.steady_s))
                await self.check_alive(left[0].address, self.hosts, *everyone)


def main() -> int:
    parts = {"controller": Bench.alone, "relay": Bench.relayed, "failover": Bench.elected}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hosts", type=int, default=12_500)
    parser.add_argument("--seconds", type=float, default=60, help="of steady load")
    parser.add_argument("--only", choices=parts)
    asked = parser.parse_args()
    logging.getLogger("railwright").setLevel(logging.ERROR)  # the senders lose their controller on purpose
    room_for_streams(2 * POD)
    model = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or ["unknown"]
    print(f"{model[0]}, {len(OTHER_CORES) + 1} cores, load average {os.getloadavg()[0]:.1f} at the start.\n")
    print("| Trial | Result | Target |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), asked.hosts, asked.seconds)
        for name in [asked.only] if asked.only else parts:
            asyncio.run(parts[name](bench))
    return int(bench.has_missed)


if __name__ == "__main__":
    sys.exit(main())
