"""What the commands that search have in common."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from railwright.cli.common import print_json, working

if TYPE_CHECKING:
    from railwright.tuning.outcome import Tuning

Out = Annotated[Path, typer.Option(metavar="DIR", help="For the result, the report and the finished trials.")]
Workers = Annotated[int | None, typer.Option(help="Processes on this machine. [default: one per core]")]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run the trials on this Dask cluster.")
]


def finish(search: Callable[[], "Tuning"], out: Path, force: bool, as_json: bool) -> None:
    from railwright.report import page, tuning

    with working(as_json):
        page.report_path(out, replace=force)
        found = search()
        report = tuning.write_tuning(found, out, replace=force)
    print_json(tuning.tuning_json(found, report)) if as_json else tuning.print_tuning(found, report)
