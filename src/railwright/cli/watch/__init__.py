"""The commands that watch a live cluster."""

from collections.abc import Callable

from railwright.cli.watch import acting, agent, controller, demo, explain, plane, status

COMMANDS: tuple[Callable[..., None], ...] = (
    controller.controller,
    agent.agent,
    *status.COMMANDS,
    *explain.COMMANDS,
    *plane.COMMANDS,
    *acting.COMMANDS,
    *demo.COMMANDS,
)
