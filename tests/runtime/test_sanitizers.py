"""The transport under the thread sanitizer, and under the address and undefined-behaviour sanitizers."""

import subprocess

import pytest

from tests.runtime.native import ENVIRONMENT, SANITIZERS, built_driver, write_plans

EVERYWHERE = ["collectives", "threads", "aborts", "garbage", "damaged_frames", "random_damage"]
SCENARIOS = {
    "shm": [*EVERYWHERE, "dead_peer"],
    "tcp": [*EVERYWHERE, "dead_peer"],
    "rails": [*EVERYWHERE, "cut_paths", "stalled_path"],
}


@pytest.fixture(scope="module")
def plans(tmp_path_factory):
    return write_plans(
        tmp_path_factory.mktemp("driver") / "plans", [0, 28, 1_000_004, 4100, 12, 280_004, 1000]
    )


@pytest.mark.parametrize("transport", SCENARIOS)
@pytest.mark.parametrize("sanitizer", SANITIZERS)
def test_the_driver_runs_clean(plans, sanitizer, transport):
    scenarios = SCENARIOS[transport]
    command = [built_driver(sanitizer), plans, transport, *scenarios]
    done = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True, timeout=600, check=False)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout + done.stderr
    assert done.stdout.splitlines() == [f"passed {name}" for name in scenarios]
