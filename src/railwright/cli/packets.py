"""What `simulate flows` and `simulate collective` share when the engine is packet."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import railwright
from railwright.cli.common import print_json, working
from railwright.cli.quantities import time_flag
from railwright.cli.variants import variants
from railwright.errors import Interrupted, bad_input, printable

if TYPE_CHECKING:
    from railwright.fabric.graph import Fabric
    from railwright.report.runs import Run

Until = Annotated[float | None, time_flag("--until", "Packet engine: stop then, like 5ms.", needs_unit=True)]
Vary = Annotated[
    list[str] | None,
    typer.Option(
        metavar="KEY=A,B", help="Packet engine: one run for each value, side by side. May be repeated."
    ),
]
Out = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Packet engine: write plots, counters and a trace here.")
]
Pcap = Annotated[str | None, typer.Option(metavar="PORT", help="With --out, capture the link at this port.")]


@dataclass(frozen=True)
class PacketOptions:
    until: float | None
    """In seconds. Each field has the name of its flag."""
    vary: list[str] | None
    out: Path | None
    pcap: str | None
    force: bool

    def refuse_any(self) -> None:
        if given := [name for name, value in vars(self).items() if value is not None and value is not False]:
            raise bad_input("is only for the packet engine", f"--{given[0]}", "Add --engine packet.")


def run_variants(
    file: Path, overrides: list[str], options: PacketOptions, as_json: bool, simulate: Callable[..., "Run"]
) -> None:
    """`simulate(fabric, until_us=, record=, capture=)` makes one run."""
    from railwright.cluster.loading import load_variant
    from railwright.fabric.timeline import timeline
    from railwright.report.packet_files import check_packet_folder
    from railwright.report.runs import packets_of

    runs: dict[str, Run] = {}
    report, interrupted = None, False
    until_us = None if options.until is None else options.until * 1e6
    with working(as_json):
        if options.pcap and not options.out:
            raise bad_input("needs a folder to write to", "--pcap", "Add --out DIR.")
        changed = {name: [change] for name, change in variants(options.vary or []).items()}
        fabrics: dict[str, Fabric] = {
            name: railwright.build_fabric(load_variant(file, overrides, changes))
            for name, changes in (changed or {"this run": []}).items()
        }
        for fabric in fabrics.values():  # so that a mistake in the last run does not waste the first
            timeline(fabric, railwright.plan_qos(fabric))
        if options.out:
            check_packet_folder(options.out, list(fabrics), replace=options.force)
        for name, fabric in fabrics.items():
            try:
                runs[name] = simulate(
                    fabric, until_us=until_us, record=bool(options.out), capture=options.pcap
                )
            except Interrupted as stop:
                runs[name], interrupted = stop.results, True
                break
        if options.out:
            report = railwright.write_packet_files(runs, options.out, replace=options.force)
    _show(runs, report, bool(options.vary), as_json)
    if interrupted or any(packets_of(run).outcome != "complete" for run in runs.values()):
        raise typer.Exit(1)


def _show(runs: Mapping[str, "Run"], report: Path | None, is_varied: bool, as_json: bool) -> None:
    from railwright.libraries.sweep import CollectiveResults
    from railwright.report.as_json import run_json
    from railwright.report.packet_terminal import print_packets, print_runs
    from railwright.report.terminal import print_collective

    first = next(iter(runs.values()))
    if as_json:
        found: dict[str, Any] = (
            {"variants": [{"name": name} | run_json(run) for name, run in runs.items()]}
            if is_varied
            else run_json(first)
        )
        print_json(found | ({"report": str(report)} if report else {}))
        return
    if is_varied:
        print_runs(runs)
    elif isinstance(first, CollectiveResults):
        print_collective(first)
    else:
        print_packets(first)
    if report:
        print(printable(f"\nPlots: {report}"))
