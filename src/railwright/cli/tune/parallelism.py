"""tune parallelism."""

from pathlib import Path
from typing import Annotated

import typer

import railwright
from railwright.cli.common import AsJson, ClusterFile, Force, Overrides, Seed
from railwright.cli.tune.common import Out, Scheduler, Workers, finish


def _listing(what: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(
        metavar="LIST", help=what, rich_help_panel="Pin a value, or list those to try, like 2,4,8"
    )
    return option


def parallelism(
    file: ClusterFile,
    tp: Annotated[str | None, _listing("Tensor parallelism.")] = None,
    pp: Annotated[str | None, _listing("Pipeline stages.")] = None,
    cp: Annotated[str | None, _listing("Context parallelism.")] = None,
    ep: Annotated[str | None, _listing("Expert parallelism.")] = None,
    virtual_stages: Annotated[str | None, _listing("Chunks on each stage.")] = None,
    micro_batch: Annotated[str | None, _listing("In sequences.")] = None,
    recompute: Annotated[str | None, _listing("Of none, selective and full.")] = None,
    sharding: Annotated[str | None, _listing("Of none, zero1, zero2 and fsdp.")] = None,
    shard_group: Annotated[str | None, _listing("Replicas that reduce together first, or all.")] = None,
    top: Annotated[int, typer.Option(help="How many layouts to list.")] = 5,
    max_sync: Annotated[
        str | None,
        typer.Option(
            metavar="SHARE",
            help="Choose the shortest period at which synchronising sites takes at most this, like 5%. "
            "It changes convergence.",
        ),
    ] = None,
    out: Out = Path("out/parallelism"),
    overrides: Overrides = None,
    seed: Seed = 0,
    workers: Workers = None,
    scheduler: Scheduler = None,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Find the job's fastest layouts that fit in memory."""
    given = {"tp": tp, "pp": pp, "cp": cp, "ep": ep, "virtual_stages": virtual_stages}
    given |= {"micro_batch": micro_batch, "recompute": recompute, "sharding": sharding}
    given |= {"shard_group": shard_group}
    finish(
        lambda: railwright.tune_parallelism(
            railwright.load_cluster(file, overrides or ()),
            out,
            only={name: values for name, values in given.items() if values is not None},
            top=top,
            max_sync=max_sync,
            seed=seed,
            workers=workers,
            scheduler=scheduler,
            replace=force,
        ),
        out,
        force,
        as_json,
    )
