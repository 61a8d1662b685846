"""A real controller and real agents."""

import subprocess
import sys
from pathlib import Path

from tests.helpers import ROOT, run
from tests.watch.services import QUICK, agent, controller


def alive(status):
    return {host["name"]: host["alive"] for host in status["hosts"]}


def test_a_killed_agent_is_noticed_and_its_alert_outlives_the_controller(tmp_path):
    with (
        controller(tmp_path, *QUICK) as first,
        agent(first.address, "a", tmp_path),
        agent(first.address, "b", tmp_path) as doomed,
    ):
        first.status_once(lambda status: alive(status) == {"a": True, "b": True})
        doomed.process.kill()
        before = first.status_once(lambda status: status["alerts"])
        assert alive(before) == {"a": True, "b": False}
        assert [(alert["rule"], alert["where"]) for alert in before["alerts"]] == [("host.silent", "b")]
        assert run("parse", before["alerts"][0]["bundle"]).returncode == 0

        first.process.kill()
        first.process.wait()
        with controller(tmp_path, *QUICK, listen=first.address) as second:
            assert second.status_once(bool)["alerts"] == before["alerts"]
            after = second.status_once(lambda status: not alive(status)["b"])
            assert alive(after)["a"]
            assert [alert["id"] for alert in after["alerts"]] == [before["alerts"][0]["id"]]
            second.operate("forget", hosts=["b"])
            assert alive(second.status_once(lambda status: not status["alerts"])) == {"a": True}


def test_two_controllers_cannot_share_a_folder(tmp_path):
    with controller(tmp_path) as first:
        assert first.address
        done = run("controller", "--listen", "127.0.0.1:0", "--state", tmp_path)
    assert done.returncode == 2
    assert "another controller is using it" in done.stderr


def test_the_generated_code_is_that_of_the_protocol(tmp_path):
    source = Path("railwright/watch/wire/watch.proto")
    protoc = [sys.executable, "-m", "grpc_tools.protoc", "-I.", f"--python_out={tmp_path}", source]
    subprocess.run(protoc, cwd=ROOT / "src", check=True)
    generated = source.with_name("watch_pb2.py")
    assert (tmp_path / generated).read_text() == (ROOT / "src" / generated).read_text()
