"""The actions of a leader."""

from collections.abc import Callable, Mapping, Sequence

from railwright.watch.leader import Leader, Part
from railwright.watch.options import ControllerOptions


def acting(options: ControllerOptions) -> Callable[[Leader, Mapping[str, bytes]], Sequence[Part]]:
    return lambda leader, stored: []
