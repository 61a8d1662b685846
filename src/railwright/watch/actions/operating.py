"""An operator's end of rollouts and trials."""

import os
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from railwright.errors import ControllerError, bad_input
from railwright.tuning.congestion.live import LiveCluster, Reading
from railwright.watch.plane.client import Upstream, operate

_POLL_S, _ABSENCE_S = 0.2, 60.0
# A job may be idle for a moment, as when it saves a checkpoint.
_IDLE_TRIES = 3


def await_rollout(
    upstream: Upstream, version: int, tell: Callable[[dict[str, Any]], None] = lambda _: None
) -> dict[str, Any]:
    """How it ended. `tell` gets each phase. The wait outlasts a change of leader."""
    phase, heard_s, began_s = "", time.monotonic(), time.monotonic()
    while True:
        try:
            rollout: dict[str, Any] = operate(upstream, "progress", {})["rollout"]
        except ControllerError:
            if time.monotonic() - heard_s > _ABSENCE_S:
                raise
        else:
            heard_s = time.monotonic()
            if not rollout or rollout["version"] != version:
                raise ControllerError(f"another has followed version {version}. See `railwright actions`")
            if rollout["phase"] != phase:
                phase = rollout["phase"]
                tell(rollout)
            if not rollout["is_active"]:
                return rollout
        time.sleep(min(2.0, max(_POLL_S, (time.monotonic() - began_s) / 20)))


def live_cluster(
    controller: str, tls: str | os.PathLike[str] | None = None, *, observe_s: float = 10.0
) -> LiveCluster:
    """For `tune_congestion(..., live=)`. Each trial runs on all hosts, and is watched for `observe_s`."""
    if not 0 <= observe_s <= 3600:
        raise bad_input(f"{observe_s:g} is not from 0 to 3,600 seconds", "--observe")
    upstream = Upstream(controller, None if tls is None else Path(tls))
    now = operate(upstream, "settings", {})
    if not now["knobs"]:
        remedy = "Their agents need mlx5's cc_params, and the options --apply and --state."
        raise bad_input("no host shows congestion knobs", "--controller", remedy)

    def measure(knobs: Mapping[str, float]) -> Reading:
        for _ in range(_IDLE_TRIES):
            started = operate(upstream, "trial", {"knobs": dict(knobs), "observe_s": observe_s})["rollout"]
            trial = await_rollout(upstream, started["version"])
            if trial["result"]:
                return Reading(**trial["result"])
            if trial["phase"] != "tried":
                break
        raise bad_input(trial["reason"])

    return LiveCluster(now["knobs"], measure, now["is_simulated"])
