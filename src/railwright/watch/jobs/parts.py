"""What a leader does for jobs, besides watching them."""

from collections.abc import Callable, Mapping, Sequence

from railwright.watch.leader import Leader, Part
from railwright.watch.options import ControllerOptions


def job_parts(options: ControllerOptions) -> Callable[[Leader, Mapping[str, bytes]], Sequence[Part]]:
    return lambda leader, stored: []
