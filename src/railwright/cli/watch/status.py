"""`railwright status` and `railwright forget`."""

from railwright.cli.common import AsJson, print_json, working
from railwright.cli.watch.common import DEFAULT_ADDRESS, Controllers, Tls, require_extra


def status(controllers: Controllers = DEFAULT_ADDRESS, tls: Tls = None, as_json: AsJson = False) -> None:
    """Show the hosts, jobs and open alerts of a live cluster."""
    with working(as_json):
        require_extra()
        from railwright.watch.plane.client import Upstream, operate

        print_json(operate(Upstream(controllers, tls), "status", {}))


COMMANDS = (status,)
