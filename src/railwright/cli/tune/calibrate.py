"""calibrate."""

from pathlib import Path
from typing import Annotated

import typer

import railwright as rw
from railwright.cli.common import AsJson, ClusterFile, Force, Overrides, Seed
from railwright.cli.tune.common import Out, Scheduler, Workers, finish


def calibrate(
    file: ClusterFile,
    paths: Annotated[
        list[Path],
        typer.Argument(
            metavar="PATH...", help="Output of nccl-tests or perftest: files, folders or archives."
        ),
    ],
    out: Out = Path("out/calibrate"),
    workers: Workers = None,
    scheduler: Scheduler = None,
    overrides: Overrides = None,
    seed: Seed = 0,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Fit the cluster file's hardware constants to your own benchmarks."""
    finish(
        lambda: rw.calibrate(
            rw.load_cluster(file, overrides or ()),
            out,
            paths=paths,
            seed=seed,
            workers=workers,
            scheduler=scheduler,
            replace=force,
        ),
        out,
        force,
        as_json,
    )
