"""design, plan and compare."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

import railwright
from railwright import progress
from railwright.cli.common import AsJson, ClusterFile, Force, Overrides, Seed, print_json, working
from railwright.cli.variants import variants
from railwright.errors import InputError, Problem, printable

_OUT = typer.Option(metavar="DIR", help="The folder for report.html.")


def design(file: ClusterFile, overrides: Overrides = None, seed: Seed = 0, as_json: AsJson = False) -> None:
    """Count the switches and links that the cluster needs."""
    from railwright.report.terminal import print_design

    with working(as_json):
        counts = railwright.design(railwright.build_fabric(railwright.load_cluster(file, overrides or ())))
    print_json(asdict(counts)) if as_json else print_design(counts)


def plan(
    file: ClusterFile,
    out: Annotated[Path, _OUT] = Path("out"),
    overrides: Overrides = None,
    seed: Seed = 0,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Size the fabric, predict every collective and the job, and write a report."""
    from railwright.report import as_json as to_json
    from railwright.report import page, terminal

    with working(as_json):
        cluster = railwright.load_cluster(file, overrides or ())
        page.report_path(out, replace=force)
        planned = railwright.plan(cluster, seed=seed)
        path = railwright.write_report(planned, out, replace=force)
    if as_json:
        print_json({"report": str(path.absolute())} | to_json.plan_json(planned))
    else:
        terminal.print_plan(planned)
        print(printable(f"\nReport, with the assumptions: {path}"))


def compare(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="The cluster files.")],
    vary: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=A,B", help="Add the first file with each value. May be repeated."),
    ] = None,
    out: Annotated[Path | None, _OUT] = None,
    overrides: Overrides = None,
    seed: Seed = 0,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Set designs side by side, on cost and speed. --set applies to all of them."""
    from railwright.cluster.loading import load_variant
    from railwright.report import as_json as to_json
    from railwright.report import page, terminal

    with working(as_json):
        clusters = []
        problems: list[Problem] = []
        designs: list[tuple[Path, list[str]]] = [(file, []) for file in files]
        for name, change in variants(vary or []).items():
            title = json.dumps(name.replace("=", ": ", 1)[:200], ensure_ascii=False)  # so that it can wrap
            designs.append((files[0], [f"name={title}", change]))
        for file, changes in designs:
            try:
                clusters.append(load_variant(file, overrides or (), changes))
            except InputError as error:
                problems += error.problems
        if problems:
            raise InputError(*dict.fromkeys(problems))
        if out:
            page.report_path(out, replace=force)
        plans = []
        for number, cluster in enumerate(clusters, 1):
            with progress.part(f"Design {number} of {len(clusters)}"):
                plans.append(railwright.plan(cluster, seed=seed))
        path = railwright.write_report(plans, out, replace=force) if out else None
    if as_json:
        print_json({"report": path and str(path.absolute()), "plans": list(map(to_json.plan_json, plans))})
    else:
        terminal.print_comparison(plans)
        where = f"Report, with the assumptions: {path}"
        print(printable(f"\n{where if path else 'Add --out DIR for charts and the assumptions.'}"))
