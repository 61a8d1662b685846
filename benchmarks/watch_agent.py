"""What an agent with 8 NICs costs: python -m benchmarks.watch_agent [SECONDS]

A real agent reports each second to a real controller. Its NICs are a stand-in for /sys in which the traffic
counters keep changing, so the time that a real driver and real tools take is not in it. Needs Linux. Exits
with 1 if a target is missed.
"""

import os
import re
import sys
import tempfile
import time
from pathlib import Path

from railwright.watch.simulated.folders import NicFolder, put
from railwright.watch.simulated.runs import rates_of
from tests.watch.services import agent, controller

NICS, MOST_CORE_SHARE, MOST_MB = 8, 0.01, 100
_PER_PRIORITY = ("tx_{}_bytes", "rx_{}_pause", "tx_{}_pause", "rx_{}_pause_duration", "tx_{}_pause_duration")
_INFINIBAND = ("symbol_error", "link_downed", "port_rcv_errors", "port_xmit_discards", "port_xmit_data")


def cpu_s(pid: int) -> float:
    """With its children that have ended."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


def main() -> int:
    seconds = int(sys.argv[1]) if sys.argv[1:] else 60
    extra = [name.format(f"prio{p}") for p in range(8) for name in (*_PER_PRIORITY, "rx_{}_buf_discard")]
    names = list(dict.fromkeys([*rates_of(3, (), (), 0).names, *extra]))
    steps = [int(bool(re.search("bytes|packets|cnp|rx_prio3_pause", name))) * 1000 for name in names]
    with tempfile.TemporaryDirectory() as folder:
        sysfs = Path(folder, "sys")
        nics = [NicFolder(sysfs, number, names) for number in range(NICS)]

        def count(second: int) -> None:
            for nic in nics:
                nic.set_counters([step * second for step in steps])

        count(0)
        for nic in nics:
            for name in _INFINIBAND:
                put(sysfs / "class/infiniband" / nic.device / "ports/1/counters" / name, "0")
        with (
            controller(Path(folder, "state")) as leader,
            agent(leader.address, "node0", sysfs, "--state", Path(folder, "agent"), interval_s=1) as measured,
        ):
            leader.status_once(lambda status: status["hosts"])
            time.sleep(3)
            pid = measured.process.pid
            before_s, start_s = cpu_s(pid), time.monotonic()
            for second in range(1, seconds + 1):
                count(second)
                time.sleep(1)
            share = (cpu_s(pid) - before_s) / (time.monotonic() - start_s)
            peak_mb = (
                int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
            )
            is_alive = leader.operate("status")["hosts"][0]["alive"]
    print(f"{NICS} NICs for {seconds} s: {share:.2%} of a core, {peak_mb:.0f} MB at the most")
    return int(not is_alive or share >= MOST_CORE_SHARE or peak_mb >= MOST_MB)


if __name__ == "__main__":
    sys.exit(main())
