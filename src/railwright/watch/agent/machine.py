"""The host that an agent reads: the real one, or a folder that stands in for all of it."""

import os
import re
import shlex
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from railwright.doctor.ports import columns_of
from railwright.evidence import collector
from railwright.evidence.formats.ethernet import statistics
from railwright.evidence.sections import as_typed, cleaned, short_lines
from railwright.evidence.text import Text
from railwright.facts.network import PortCounters
from railwright.watch.agent.ethtool import Statistics


class Machine:
    """In a stand-in, commands/ holds what each tool prints, in a file named after its command line."""

    def __init__(self, sysfs: Path, timeout_s: float = collector.TIMEOUT_S) -> None:
        self.sysfs, self._timeout_s = sysfs, timeout_s
        self.is_real = sysfs.resolve() == Path("/sys")
        self.is_simulated = not self.is_real and (sysfs / "simulated").exists()
        self.kernel_log = Path("/dev/kmsg") if self.is_real else sysfs / "kmsg"

    def output(self, *words: str) -> Text:
        """Empty if the tool is not there. Raises TimeoutError if it hangs."""
        command = shlex.join(words)
        body = collector.run(command, self._timeout_s).text if self.is_real else self._kept(command)
        if collector.TIMED_OUT in body[-200:]:
            raise TimeoutError(f"`{command}` did not end within {self._timeout_s:g} s")
        return Text(short_lines(cleaned(as_typed(body))), command, command=command)

    def npus(self) -> list[str]:
        if self.is_real:
            return collector.npu_numbers()
        found = (re.match(r"hccn_tool -i (\d+) ", name) for name in listing(self.sysfs / "commands"))
        return sorted({match[1] for match in found if match})

    def statistics(self, netdev: str) -> Callable[[], dict[str, int]]:
        """Reads the counters of `ethtool -S` that mean something. It may raise OSError."""
        return Statistics(netdev, columns_of).read if self.is_real else partial(self._kept_statistics, netdev)

    def _kept_statistics(self, netdev: str) -> dict[str, int]:
        text = Text(self._kept(f"ethtool -S {netdev}"), "")
        samples = (fact for fact in statistics(text) if isinstance(fact, PortCounters))
        return {name: n for sample in samples for name, n in sample.values.items() if columns_of(name)}

    def _kept(self, command: str) -> str:
        with suppress(OSError), (self.sysfs / "commands" / command).open("rb") as file:
            size = min(os.fstat(file.fileno()).st_size, collector.MAX_OUTPUT_BYTES)
            return file.read(size).decode(errors="replace")
        return ""


def listing(folder: Path) -> list[str]:
    try:
        return sorted(os.listdir(folder))  # noqa: PTH208, as a Path for each name is slow
    except OSError:
        return []


class OpenFile:
    """A small file that is read again and again. Opening one costs more than reading it."""

    def __init__(self, path: Path, *, may_be_replaced: bool) -> None:
        self._path, self._may_be_replaced, self._file = path, may_be_replaced, -1

    def read(self) -> bytes:
        """Nothing, if it cannot be read."""
        try:
            if self._may_be_replaced and self._file >= 0 and not os.fstat(self._file).st_nlink:
                self.close()
            if self._file < 0:
                self._file = os.open(self._path, os.O_RDONLY | os.O_NONBLOCK)
            return os.pread(self._file, 64, 0).strip()
        except OSError:  # such as ENODEV, after the driver was reloaded
            self.close()
            return b""

    def close(self) -> None:
        if self._file >= 0:
            os.close(self._file)
            self._file = -1

    __del__ = close
