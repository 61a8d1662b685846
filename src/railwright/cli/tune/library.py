"""tune library."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import railwright as rw
from railwright.cli.common import AsJson, ClusterFile, Force, Overrides, Seed
from railwright.cli.tune.common import Out, Scheduler, Workers, finish

if TYPE_CHECKING:
    from railwright.tuning.outcome import Tuning


def library(
    file: ClusterFile,
    collective: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="Repeat it for more. [default: all_reduce, all_gather, reduce_scatter]"
        ),
    ] = None,
    least: Annotated[str | None, typer.Option("-b", metavar="SIZE", help="First size. [default: 1K]")] = None,
    most: Annotated[str | None, typer.Option("-e", metavar="SIZE", help="Last size. [default: 8G]")] = None,
    factor: Annotated[float | None, typer.Option("-f", help="From size to size. [default: 2]")] = None,
    measured: Annotated[
        list[Path] | None,
        typer.Option(metavar="PATH", help="Use these nccl-tests sweeps, not the model: a file or a folder."),
    ] = None,
    out: Out = Path("out/library"),
    workers: Workers = None,
    scheduler: Scheduler = None,
    overrides: Overrides = None,
    seed: Seed = 0,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Choose the algorithm, protocol, channels and queue pairs of NCCL, HCCL or Open MPI."""

    def search() -> "Tuning":
        is_given = (least, most, factor) != (None, None, None)
        return rw.tune_library(
            rw.load_cluster(file, overrides or ()),
            out,
            collectives=collective or (),
            sizes=rw.size_range(least or "1K", most, 2 if factor is None else factor) if is_given else None,
            measured=measured or (),
            seed=seed,
            workers=workers,
            scheduler=scheduler,
            replace=force,
        )

    finish(search, out, force, as_json)
