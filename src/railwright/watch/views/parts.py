"""Starts the views."""

import logging
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager

from railwright.errors import bad_input
from railwright.extras import extra
from railwright.watch.leader import Leader, Part
from railwright.watch.monitor.alerts import Change
from railwright.watch.options import ControllerOptions
from railwright.watch.plane.addresses import read_address
from railwright.watch.views.page import page_routes
from railwright.watch.views.server import serving_http
from railwright.watch.views.snapshots import Lookout
from railwright.watch.views.tls import OperatorsOnly
from railwright.watch.views.webhook import Webhook, read_target

_log = logging.getLogger("railwright.watch")


@asynccontextmanager
async def showing(
    options: ControllerOptions, leader: Callable[[], Leader | None]
) -> AsyncIterator[Callable[[Leader, Mapping[str, bytes]], Sequence[Part]]]:
    """They outlast the terms, so that a follower can say that it is one."""
    lookout, webhook = Lookout(leader, options.timing), None
    with ExitStack() as stack:
        if options.webhook:
            webhook = Webhook(read_target(options.webhook))
            stack.callback(webhook.close)
        if options.web:
            _log.info("The page is at %s", _serve(stack, options, lookout, webhook))
        yield lambda leader, stored: [_Views(leader, lookout, webhook)]


class _Views(Part):
    def __init__(self, leader: Leader, lookout: Lookout, webhook: Webhook | None) -> None:
        self._leader, self._lookout, self._webhook = leader, lookout, webhook
        lookout.ticked_s = time.monotonic()

    async def tick(self, changes: Sequence[Change], now_s: float) -> None:
        self._lookout.ticked_s = time.monotonic()
        if changes and self._webhook:
            self._webhook.offer(changes, self._leader.monitor.is_simulated)


def _serve(stack: ExitStack, options: ControllerOptions, lookout: Lookout, webhook: Webhook | None) -> str:
    extra("prometheus_client", "watch")
    from railwright.watch.views.metrics import Metrics

    address = read_address(options.web or "", "--web", has_tls=options.tls is not None)
    # On loopback it stays plain, for a local Prometheus and for a browser behind `ssh -L`.
    secure = OperatorsOnly(options.tls) if options.tls and not address.is_loopback else None
    routes = {**page_routes(lookout), "/metrics": Metrics(lookout, webhook).respond}
    try:
        port = stack.enter_context(serving_http(address.host.strip("[]"), address.port, routes, secure))
    except OSError as error:
        raise bad_input(f"cannot listen on {address}: {error.strerror}", "--web") from None
    return f"{'https' if secure else 'http'}://{address.host}:{port}/"
