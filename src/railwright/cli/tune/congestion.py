"""tune congestion."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import railwright as rw
from railwright.cli.quantities import time_flag
from railwright.cli.tune.common import Shared, search_command
from railwright.cli.watch.common import Tls, operator
from railwright.errors import bad_input

if TYPE_CHECKING:
    from railwright.tuning.congestion.live import LiveCluster
    from railwright.tuning.outcome import Tuning


@search_command
def congestion(
    shared: Shared,
    trials: Annotated[int, typer.Option(help="How many settings to try.")] = 100,
    hosts: Annotated[int | None, typer.Option(help="The most hosts that send; by default 64.")] = None,
    patterns: Annotated[
        str | None,
        typer.Option(metavar="LIST", help="Of incast, all_to_all, permutation; by default all."),
    ] = None,
    seeds: Annotated[int, typer.Option(help="Unseen seeds on which the winner is judged.")] = 5,
    pause_weight: Annotated[float, typer.Option(help="What pauses count for, beside time at 1.")] = 0.1,
    sampler: Annotated[str, typer.Option(help="gp or tpe, which are Bayesian, or random.")] = "gp",
    measure: Annotated[
        str | None,
        typer.Option(metavar="COMMAND", help="Run this for each trial, in place of the simulator."),
    ] = None,
    timeout_s: Annotated[float, time_flag("--timeout", "For one run of that command.")] = 600,
    # Never from the environment, since it changes the NICs of a running cluster.
    controller: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Try each setting on this live cluster.")
    ] = None,
    observe_s: Annotated[float | None, time_flag("--observe", "For one live trial; by default 10.")] = None,
    tls: Tls = None,
) -> "Tuning":
    """Search ECN thresholds and DCQCN's knobs, in the simulator, on real hardware or live."""
    return rw.tune_congestion(
        **shared,
        trials=trials,
        hosts=hosts,
        patterns=patterns,
        seeds=seeds,
        pause_weight=pause_weight,
        sampler=sampler,
        measure=measure,
        live=_live(controller, tls, observe_s),
        timeout_s=timeout_s,
    )


def _live(controller: str | None, tls: Path | None, observe_s: float | None) -> "LiveCluster | None":
    if controller is None:
        if observe_s is not None:
            raise bad_input("has no effect without --controller", "--observe", "Leave it out.")
        return None
    return operator(controller, tls).live_cluster(observe_s=10.0 if observe_s is None else observe_s)
