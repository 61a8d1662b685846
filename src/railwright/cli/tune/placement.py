"""tune placement."""

from pathlib import Path
from typing import Annotated

import typer

import railwright as rw
from railwright.cli.common import AsJson, ClusterFile, Force, Overrides, Seed
from railwright.cli.tune.common import Out, Scheduler, Workers, finish


def placement(
    file: ClusterFile,
    nodes: Annotated[
        int | None, typer.Option(help="How many the job takes. By default job.nodes, or all that are free.")
    ] = None,
    free: Annotated[
        str | None,
        typer.Option(metavar="HOSTS", help="A Slurm host list, or a file. By default all that are not busy."),
    ] = None,
    busy: Annotated[
        list[str] | None,
        typer.Option(metavar="HOSTS", help="The host list of a running job, or a file with a job per line."),
    ] = None,
    flows: Annotated[
        Path | None,
        typer.Option(metavar="FLOWS.csv", help="Flows between the job's ranks, in place of a ring."),
    ] = None,
    out: Out = Path("out/placement"),
    workers: Workers = None,
    scheduler: Scheduler = None,
    force: Force = False,
    overrides: Overrides = None,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Choose a job's nodes, their rank order, and paths on which its flows do not collide."""
    finish(
        lambda: rw.tune_placement(
            rw.load_cluster(file, overrides or ()),
            out,
            nodes=nodes,
            free=free,
            busy=busy or (),
            flows=flows,
            seed=seed,
            workers=workers,
            scheduler=scheduler,
            replace=force,
        ),
        out,
        force,
        as_json,
    )
