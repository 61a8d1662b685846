"""simulate training, inference, storage, startup and goodput."""

from pathlib import Path
from typing import Annotated, Any

import typer

import railwright
from railwright.cli.common import AsJson, ClusterFile, Force, Overrides, Seed, print_json, working
from railwright.errors import printable


def _simulate(name: str, file: Path, overrides: list[str] | None, seed: int) -> Any:
    fabric = railwright.build_fabric(railwright.load_cluster(file, overrides or ()))
    return getattr(railwright, f"simulate_{name}")(fabric, seed=seed)


def _print(results: Any, as_json: bool, **more: object) -> None:
    from railwright.files.plain import public_fields
    from railwright.report.terminal import print_workload

    print_json(public_fields(results) | more) if as_json else print_workload(results)


def _run(name: str, file: Path, overrides: list[str] | None, seed: int, as_json: bool) -> None:
    with working(as_json):
        results = _simulate(name, file, overrides, seed)
    _print(results, as_json)


def training(
    file: ClusterFile,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write a timeline for Perfetto there.")
    ] = None,
    overrides: Overrides = None,
    seed: Seed = 0,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Time one step of the job, and say where the time goes."""
    from railwright.report.workloads.trace import trace_path

    with working(as_json):
        if out:
            trace_path(out, replace=force)
        results = _simulate("training", file, overrides, seed)
        path = railwright.write_training_trace(results, out, replace=force) if out else None
    _print(results, as_json, trace=path and str(path.absolute()))
    if path and not as_json:
        print(printable(f"\nTimeline, for ui.perfetto.dev: {path}"))


def inference(
    file: ClusterFile, overrides: Overrides = None, seed: Seed = 0, as_json: AsJson = False
) -> None:
    """Find the network's share of the time per token."""
    _run("inference", file, overrides, seed, as_json)


def storage(file: ClusterFile, overrides: Overrides = None, seed: Seed = 0, as_json: AsJson = False) -> None:
    """Time the job's checkpoints and data loading."""
    _run("storage", file, overrides, seed, as_json)


def startup(file: ClusterFile, overrides: Overrides = None, seed: Seed = 0, as_json: AsJson = False) -> None:
    """Count the job's queue pairs, and price a fallback to TCP."""
    _run("startup", file, overrides, seed, as_json)


def goodput(file: ClusterFile, overrides: Overrides = None, seed: Seed = 0, as_json: AsJson = False) -> None:
    """Run the job through weeks of failures."""
    _run("goodput", file, overrides, seed, as_json)
