"""Real controllers, relays and agents, each a process on loopback."""

import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from railwright.errors import ControllerError
from railwright.watch.plane.client import Upstream, operate

_DEADLINE_S = 90
# Five times as fast as the defaults, but with a lease that a busy machine can keep.
QUICK = ("--interval", "0.2", "--window", "2", "--lease", "4")


def until(observe, what="it"):
    """The first true result."""
    deadline = time.monotonic() + _DEADLINE_S
    while time.monotonic() < deadline:
        if result := observe():
            return result
        time.sleep(0.05)
    raise AssertionError(f"{what} never happened")


class Service:
    """`railwright ARGUMENTS`, for as long as a `with` block lasts."""

    def __init__(self, *arguments, tls=None, env=None):
        self.arguments, self.tls, self._env = [str(each) for each in arguments], tls, env

    def __enter__(self):
        self._output = tempfile.NamedTemporaryFile()
        command = [sys.executable, "-m", "railwright", *self.arguments]
        self.process = subprocess.Popen(command, stdout=self._output, stderr=subprocess.STDOUT, env=self._env)
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        log = self.log
        self._output.close()
        print(f"--- {' '.join(self.arguments)}\n{log}")
        assert "Traceback" not in log

    @property
    def log(self):
        return Path(self._output.name).read_text()

    def logged(self, pattern):
        """Waits for a line, and gives its match."""

        def search():
            has_ended = self.process.poll() is not None
            found = re.search(pattern, self.log)
            assert found or not has_ended, self.log
            return found

        return until(search, f"the line {pattern!r}")

    @property
    def address(self):
        return self.logged(r"Listening on (\S+)\n")[1]

    def operate(self, verb, **arguments):
        return operate(Upstream(self.address, self.tls), verb, arguments)

    def status_once(self, holds, what="that status"):
        """The first status for which `holds` is true."""

        def observe():
            try:
                status = self.operate("status")
            except ControllerError:
                return None
            return status if holds(status) else None

        return until(observe, what)


def controller(state, *options, listen="127.0.0.1:0", tls=None):
    """`tls` is the operator's folder."""
    return Service("controller", "--listen", listen, "--state", state, *options, tls=tls)


def agent(address, host, sysfs, *options, interval_s=0.2):
    return Service(
        "agent", "--controller", address, "--host", host, "--sysfs", sysfs, "--interval", interval_s, *options
    )
