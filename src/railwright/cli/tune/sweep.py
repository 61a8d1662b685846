"""sweep."""

from pathlib import Path
from typing import Annotated

import typer

import railwright
from railwright.cli.common import AsJson, ClusterFile, Force, Overrides, Seed
from railwright.cli.tune.common import Out, Scheduler, Workers, finish


def sweep(
    file: ClusterFile,
    vary: Annotated[
        list[str] | None, typer.Option(metavar="KEY=A,B,...", help="Values to try. Repeat it for a grid.")
    ] = None,
    simulate: Annotated[
        str | None, typer.Option(help="A collective, training or cost. [default: the job, or all_reduce]")
    ] = None,
    size: Annotated[str | None, typer.Option(help="Of the collective. [default: 1G; 8M for packets]")] = None,
    engine: Annotated[str, typer.Option(help="flow or packet.")] = "flow",
    seeds: Annotated[int, typer.Option(help="Run each combination with this many seeds.")] = 1,
    out: Out = Path("out/sweep"),
    workers: Workers = None,
    scheduler: Scheduler = None,
    overrides: Overrides = None,
    seed: Seed = 0,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Simulate every combination of some keys' values, to a CSV file and plots."""
    finish(
        lambda: railwright.sweep(
            railwright.load_cluster(file, overrides or ()),
            out,
            vary or (),
            simulate=simulate,
            size=size,
            engine=engine,
            seeds=seeds,
            seed=seed,
            workers=workers,
            scheduler=scheduler,
            replace=force,
        ),
        out,
        force,
        as_json,
    )
