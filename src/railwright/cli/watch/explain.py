"""`railwright explain`."""

from typing import Annotated

import typer

from railwright.cli.common import AsJson, print_json, working
from railwright.cli.watch.common import DEFAULT_ADDRESS, Controllers, Tls, require_extra


def explain(
    job: Annotated[str, typer.Argument(metavar="JOB", help="As `railwright status` names it.")],
    controllers: Controllers = DEFAULT_ADDRESS,
    tls: Tls = None,
    causal: Annotated[bool, typer.Option("--causal", help="Use causal discovery over its history.")] = False,
    as_json: AsJson = False,
) -> None:
    """Split a live job's step into its parts, and rank the likely origins of a slowdown."""
    with working(as_json):
        require_extra()
        from railwright.watch.jobs.asking import explain_job, print_explanation
        from railwright.watch.plane.client import Upstream

        found = explain_job(Upstream(controllers, tls), job, causal=causal)
        if as_json:
            print_json(found)
        else:
            print_explanation(found)


COMMANDS = (explain,)
