"""The agent's real reading code and a real monitor, on a clock that the test turns."""

from railwright.watch.agent.machine import Machine
from railwright.watch.agent.reporter import Reporter
from railwright.watch.agent.sensors import Sensors
from railwright.watch.agent.switches import Endpoint
from railwright.watch.monitor.monitor import Monitor
from railwright.watch.options import Timing
from railwright.watch.simulated.folders import put


class Rig:
    def __init__(self, folders, cluster=None, plan=None, machine=Machine):
        """`folders` has each host's stand-in for /sys. A simulated `cluster` moves with the clock."""
        self.monitor, self.cluster, self.now_s, self.changes = Monitor(Timing(), plan), cluster, 1000, []
        self.agents = []
        for host, folder in folders.items():
            own = machine(folder)
            self.agents.append((Sensors(own, 1.0), Reporter(host, is_simulated=own.is_simulated)))
        self.endpoint = Endpoint("http://127.0.0.1:9804/metrics")  # which is handed its text, and never read
        self.metrics = cluster.switch_metrics if cluster else str

    def run(self, seconds):
        """Gives the open alerts' rules and places."""
        for _ in range(seconds):
            self.now_s += 1
            if self.cluster:
                self.cluster.advance(1)
            if self.now_s % 2:  # as often as the shipped subscription samples
                self.endpoint.take(self.metrics())
            for sensors, reporter in self.agents:
                for read in (sensors.read_nics, sensors.read_kernel, sensors.read_surveys):
                    read(self.now_s)
                sensors.publish(reporter, self.now_s)
                assert self.monitor.take(reporter.report(), self.now_s)
            assert all(self.monitor.take(report, self.now_s) for report in self.endpoint.reports())
            self.changes += self.monitor.tick(self.now_s, self.now_s)
        return [(alert.rule, alert.where) for alert in self.monitor.alerts.open]

    def grown(self, place, column):
        """In the last window."""
        return int(self.monitor.table[column][self.monitor.rows.places.index(place)])

    def count(self, kind):
        return sum(change.kind == kind for change in self.changes)


def simulated_rig(cluster, plan=None):
    return Rig({host: cluster.sysfs(host) for host in cluster.hosts}, cluster, plan)


def write(folder, files):
    for name, text in files.items():
        put(folder / name, str(text))


def add_nic(sysfs, device, **counters):
    """A plain InfiniBand port, with no device, interface or tool behind it."""
    port = sysfs / "class/infiniband" / device / "ports/1"
    state = {"state": "4: ACTIVE", "phys_state": "5: LinkUp", "rate": "400 Gb/sec (4X NDR)"}
    write(port, state | {"link_layer": "InfiniBand"} | {f"counters/{n}": v for n, v in counters.items()})
    return port
