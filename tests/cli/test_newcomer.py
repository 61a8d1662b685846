"""What someone meets first: the list of commands, the examples, and a comparison."""

import re

import typer

from railwright.cli import app
from tests.forked import run, run_json
from tests.helpers import EXAMPLES


def test_help_lists_every_command_once_under_a_purpose_and_cuts_nothing():
    text = run("--help").stdout
    assert sorted(re.findall(r"(?m)^  ([a-z][\w-]+)  ", text)) == sorted(typer.main.get_command(app).commands)
    assert "Commands:" not in text
    assert "..." not in text.partition("Start:")[2] + run("tune", "--help").stdout.partition("Commands:")[2]


def test_examples_are_offered_and_copied_but_never_over_a_changed_one(tmp_path):
    assert "`railwright examples`" in run("design", "examples/torus.yaml", cwd=tmp_path).stderr
    assert "examples/slow-job/gpu03/ibstat.txt" in run_json("examples", cwd=tmp_path)["files"]
    changed, removed = tmp_path / "examples/torus.yaml", tmp_path / "examples/incast.csv"
    changed.write_text("mine")
    removed.unlink()
    assert run("examples", cwd=tmp_path).returncode == 2
    assert (changed.read_text(), removed.exists()) == ("mine", False)
    run_json("examples", "--force", cwd=tmp_path)
    assert changed.read_bytes() == (EXAMPLES / "torus.yaml").read_bytes()


def test_a_varied_design_is_the_file_with_that_key_set(tmp_path):
    (tmp_path / "c.yaml").write_text("nodes: 4\nnode: dgx-h100\n")
    first, varied = run_json("compare", "c.yaml", "--vary", "node.nics=4", cwd=tmp_path)["plans"]
    alone = run_json("plan", "c.yaml", "--set", "node.nics=4", cwd=tmp_path)
    assert varied["collectives"] == alone["collectives"] != first["collectives"]
    done = run("compare", "c.yaml", "--vary", "fabric.plains=1,2", cwd=tmp_path)
    assert (done.returncode, done.stderr.count("Did you mean 'planes'")) == (2, 1)
    assert "--vary: fabric.plains" in done.stderr


def test_a_run_on_some_hosts_of_a_cable_list_is_judged(tmp_path):
    run_json("import", EXAMPLES / "owned-fabric/patching.csv", cwd=tmp_path)
    logs = EXAMPLES / "owned-fabric/tests", EXAMPLES / "slow-job/all_reduce.log"
    findings = run_json("doctor", *logs, "--cluster", "imported/cluster.yaml", cwd=tmp_path)["findings"]
    # Half the speed is otherwise an error, but the list does not say what lies between these hosts.
    assert [finding["severity"] for finding in findings] == ["warning", "info", "info"]
    assert "taken to be no limit" in findings[0]["summary"]
