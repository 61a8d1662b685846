"""All that a controller knows of the cluster."""

from railwright.doctor.ports import PortTable, port_table
from railwright.watch.jobs.tracking import Jobs
from railwright.watch.monitor.alerts import Alerts, Change
from railwright.watch.monitor.cables import Plan
from railwright.watch.monitor.checks import Checks
from railwright.watch.monitor.hosts import Hosts
from railwright.watch.monitor.signs import Layer
from railwright.watch.monitor.trends import Trends
from railwright.watch.options import Timing
from railwright.watch.wire.watch_pb2 import Report


class Monitor:
    """`now_s` may come from any clock that never goes back."""

    def __init__(self, timing: Timing, plan: Plan | None = None) -> None:
        self.hosts = Hosts(timing, plan)
        self.jobs = Jobs(timing, self.hosts)
        self.alerts = Alerts(timing, self.hosts)
        self.table: PortTable = port_table([])
        """What each port's counters did in the last window."""
        self.rows = self.hosts.series.rows
        """Of that table."""
        self._checks = Checks(self.hosts, timing.window_s)
        self._trends = Trends(self.hosts, timing.interval_s, timing.window_s)

    def take(self, report: Report, now_s: float) -> bool:
        """Whether it could be used. If not, a whole report is needed. A malformed one raises ValueError."""
        is_used = self.hosts.take(report, now_s)
        if report.ranks:
            self.jobs.take(report.host, report.ranks, now_s)
        return is_used

    def tick(self, now_s: float, wall_s: float) -> list[Change]:
        lapsed = self.hosts.check_leases(now_s)
        self.table, self.rows = self.hosts.series.tick(now_s), self.hosts.series.rows
        kept = self.alerts.ends
        trends = self._trends.hits(self.table, kept)
        signs = [self._checks.sign_of(rule, hit, Layer.OPTIC) for rule, hit in trends]
        signs += self._checks.signs(self.table, lapsed, kept, now_s)
        signs += self.jobs.signs(self.table, self.rows, now_s)
        changes = self.alerts.update(signs, self.jobs.hosts_by_job(), now_s, wall_s, self._checks.cut)
        self.alerts.left_out += self._trends.left_out
        return changes

    @property
    def is_simulated(self) -> bool:
        return any(host.layout and host.layout.is_simulated for host in self.hosts.by_name.values())
