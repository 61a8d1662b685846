"""The files in examples/watch."""

import re
import shlex
import subprocess
import sys

import typer
from ruamel.yaml import YAML

from railwright.cli import app
from railwright.watch.jobs.messages import DEFAULT_SOCKET
from tests.helpers import EXAMPLES, needs

FOLDER = EXAMPLES / "watch"
UNITS = sorted(FOLDER.glob("*.service"))


def parsed(words):
    """The command's name and its options, as the real command line reads them."""
    program, name, *options = words
    assert program.endswith("railwright")
    return name, typer.main.get_command(app).commands[name].make_context(name, options).params


def port_of(address):
    return int(address.rpartition(":")[2])


def check_together(commands):
    assert port_of(commands["agent"]["controllers"]) == port_of(commands["controller"]["listen"])
    assert str(commands["agent"]["state"]) == str(DEFAULT_SOCKET.parent)
    assert all(options["tls"] for options in commands.values())


def test_the_units_give_real_options():
    lines = (re.search("ExecStart=(.*)", unit.read_text().replace("\\\n", ""))[1] for unit in UNITS)
    commands = dict(parsed(shlex.split(line)) for line in lines)
    assert commands.keys() == {"agent", "controller", "relay"}
    check_together(commands)


@needs("systemd-analyze")
def test_systemd_accepts_the_units(tmp_path):
    for unit in UNITS:  # it wants the program to exist
        (tmp_path / unit.name).write_text(
            unit.read_text().replace("/opt/railwright/bin/railwright", sys.executable)
        )
    done = subprocess.run(["systemd-analyze", "verify", *tmp_path.iterdir()], capture_output=True, text=True)
    assert done.returncode == 0
    assert "railwright" not in done.stdout + done.stderr  # a misspelt key is only a warning


def test_the_manifest_gives_real_options_and_mounts_their_folders():
    objects = {each["kind"]: each for each in YAML().load_all(FOLDER / "kubernetes.yml")}
    commands = {}
    for kind in ("StatefulSet", "DaemonSet"):
        (container,) = objects[kind]["spec"]["template"]["spec"]["containers"]
        name, commands[container["name"]] = parsed([*container["command"], *container["args"]])
        mounted = {mount["mountPath"] for mount in container["volumeMounts"]}
        assert mounted == {str(commands[name][option]) for option in ("tls", "state")}
    check_together(commands)
    ports = {port_of(commands["controller"][option]) for option in ("listen", "web")}
    assert {each["port"] for each in objects["Service"]["spec"]["ports"]} == ports


@needs("promtool")
def test_promtool_passes_the_tests_of_every_rule():
    subprocess.run(["promtool", "test", "rules", FOLDER / "rules.test.yml"], check=True)
    subprocess.run(["promtool", "check", "config", "--syntax-only", FOLDER / "prometheus.yml"], check=True)
    checks = (c for test in YAML().load(FOLDER / "rules.test.yml")["tests"] for c in test["alert_rule_test"])
    rules = YAML().load(FOLDER / "rules.yml")["groups"][0]["rules"]
    assert {check["alertname"] for check in checks if "exp_alerts" in check} == {r["alert"] for r in rules}
