"""tune fabric."""

from pathlib import Path
from typing import Annotated

import typer

import railwright
from railwright.cli.common import AsJson, ClusterFile, Force, Overrides, Seed
from railwright.cli.tune.common import Out, Scheduler, Workers, finish


def fabric(
    file: ClusterFile,
    slowdown: Annotated[
        str, typer.Option(metavar="SHARE", help="How much slower than the file's fabric a design may be.")
    ] = "2%",
    topology: Annotated[
        str | None, typer.Option(metavar="LIST", help="Only these, like tor,rail-only.")
    ] = None,
    tiers: Annotated[str | None, typer.Option(metavar="LIST", help="Only these, like 2,3.")] = None,
    oversubscription: Annotated[
        str | None, typer.Option(metavar="LIST", help="Only these, like 1,2,1/7: that is 7:1 at the spines.")
    ] = None,
    planes: Annotated[str | None, typer.Option(metavar="LIST", help="Only these, like 1,2.")] = None,
    collectives: Annotated[
        str | None, typer.Option(metavar="LIST", help="Score by these, in place of the job.")
    ] = None,
    size: Annotated[str | None, typer.Option(help="Of each collective. [default: 1G]")] = None,
    out: Out = Path("out/fabric"),
    overrides: Overrides = None,
    seed: Seed = 0,
    workers: Workers = None,
    scheduler: Scheduler = None,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Weigh cost against speed, over topology, tiers, oversubscription and planes."""
    given = {"topology": topology, "tiers": tiers, "oversubscription": oversubscription, "planes": planes}
    finish(
        lambda: railwright.tune_fabric(
            railwright.load_cluster(file, overrides or ()),
            out,
            only={name: values for name, values in given.items() if values is not None},
            slowdown=slowdown,
            collectives=() if collectives is None else collectives,
            size=size,
            seed=seed,
            workers=workers,
            scheduler=scheduler,
            replace=force,
        ),
        out,
        force,
        as_json,
    )
