"""A status on the terminal, as the doctor would print it."""

import time

from railwright.cluster.units import format_period, plural
from railwright.report.console import print_table, say, say_unwrapped
from railwright.report.findings import SEVERITY_STYLES
from railwright.watch.monitor.alerts import Alert
from railwright.watch.views import wording
from railwright.watch.views.status import ClusterStatus
from railwright.watch.views.wording import one_line

_ALERTS_SHOWN, _JOBS_SHOWN = 5, 8


def print_status(status: ClusterStatus, *, everything: bool = False) -> None:
    alerts = status.alerts if everything else status.alerts[:_ALERTS_SHOWN]
    jobs = wording.troubled_first(status.jobs)[: None if everything else _JOBS_SHOWN]
    say(f"{wording.verdict(status)}.", "bold")
    if status.is_simulated:
        say("Simulated: these counters come from a simulator, not from hardware.", "yellow")
    for line in wording.overview(status):
        say(one_line(line))
    if jobs:
        print()
        cells = [list(map(one_line, wording.job_cells(job))) for job in jobs]
        print_table(["Job", "State", "Ranks", "Steps", "Step time"], cells, (0, 1))
    for number, alert in enumerate(alerts, 1):
        if number > 1 or not jobs:  # a table ends with an empty line
            print()
        _print_alert(number, alert)
    hidden = {"more alert": len(status.alerts) - len(alerts), "more job": len(status.jobs) - len(jobs)}
    if rest := [plural(count, noun) for noun, count in hidden.items() if count]:
        say(f"\nAnd {' and '.join(rest)}; --all lists them.", "yellow")
    if status.alerts_left_out:
        say(f"Too many alerts are open for {status.alerts_left_out:,} more to open.", "yellow")


def _print_alert(number: int, alert: Alert) -> None:
    age = format_period(max(1, round(time.time() - alert.opened_at)))
    title = f"{number}. {alert.severity}: {wording.shortened(alert.where)}  [{alert.rule}]  for {age}"
    say(one_line(title), SEVERITY_STYLES[alert.severity])
    say(one_line(f"   {alert.summary}"))
    if len(alert.chain) > 1:
        layers = dict.fromkeys(effect.layer for effect in alert.chain)
        say(one_line(f"   Chain: {' → '.join(layers)}"))
        for effect in alert.chain:
            if effect.rule != alert.rule:
                say_unwrapped(one_line(f"     {effect.layer}: {wording.effect_text(effect)}"), "dim")
    if alert.jobs:
        say(one_line(f"   Jobs hit: {wording.some(alert.jobs)}"))
    say(one_line(f"   Fix: {alert.fix}"))
    if command := wording.doctor_command(alert):
        say_unwrapped(one_line(f"   Evidence: {command}"))
