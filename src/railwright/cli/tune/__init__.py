"""tune: one module per search."""

import typer

from railwright.cli.tune import congestion, fabric, library, parallelism, placement

app = typer.Typer(no_args_is_help=True, help="Search for better settings, layouts, placements and fabrics.")
for command in (
    congestion.congestion,
    library.library,
    parallelism.parallelism,
    placement.placement,
    fabric.fabric,
):
    app.command()(command)
