"""Machines made of namespaces, in which real daemons run without touching the host."""

import csv
import ctypes
import shutil
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import pytest

_UNSHARE = ["unshare", "--net", "--mount", "--uts", "--pid", "--fork", "--mount-proc"]
_DEADLINE_S = 120


@cache
def _can_unshare():
    return subprocess.run([*_UNSHARE, "true"], capture_output=True).returncode == 0


def require(*programs):
    """Skips the test unless it can run these in a machine."""
    for program in ("unshare", "nsenter", "ip", *programs):
        if not shutil.which(program):
            pytest.skip(f"needs {program}")
    if not _can_unshare():
        pytest.skip("needs root, to make network namespaces")


class Machine:
    """Its first process waits on a pipe. Once that closes, as it does if pytest dies, all of them end."""

    def __enter__(self):
        self._first = subprocess.Popen(
            [*_UNSHARE, "sh", "-c", "ip link set lo up && echo up && exec cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._first.stdout.readline() == b"up\n"
        self.pid = self._first.pid
        return self

    def __exit__(self, *_):
        self._first.communicate(timeout=_DEADLINE_S)

    def run(self, script, check=True):
        enter = ["nsenter", f"--target={self.pid}", "-n", "-m", "-u"]
        done = subprocess.run(
            [*enter, f"--pid=/proc/{self.pid}/ns/pid_for_children", "sh", "-ec", script],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=_DEADLINE_S,
        )
        assert not (check and done.returncode), f"{script}\n{done.stdout}{done.stderr}"
        return done.stdout

    def plug(self, interface, other, far_interface):
        ends = f"{interface} netns {self.pid} type veth peer name {far_interface} netns {other.pid}"
        subprocess.run(["ip", "link", "add", *ends.split()], check=True)

    def udp_socket(self):
        def make():  # only the calling thread moves, and a socket stays where it was made
            with Path(f"/proc/{self.pid}/ns/net").open() as namespace:
                assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0
            return socket.socket(type=socket.SOCK_DGRAM)

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(make).result()


def eventually(observe, expected):
    deadline = time.monotonic() + _DEADLINE_S
    while (seen := observe()) != expected and time.monotonic() < deadline:
        time.sleep(0.25)
    assert seen == expected, f"saw {seen}, and not {expected}"


def rows_of(file):
    with file.open(newline="", encoding="utf-8") as text:
        return list(csv.DictReader(text))
