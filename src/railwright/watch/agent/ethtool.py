"""What `ethtool -S` prints, without starting it. The layouts are those of linux/ethtool.h."""

import fcntl
import socket
import struct
from collections.abc import Callable
from functools import cache

import numpy as np

_SIOCETHTOOL, _GSTRINGS, _GSTATS, _GSSET_INFO = 0x8946, 0x1B, 0x1D, 0x37
_SS_STATS, _NAME_BYTES, _IFREQ_BYTES = 1, 32, 40
# The kernel fills a buffer without knowing its size, and `ethtool -L` may add counters after we have asked
# how many there are. Pages that are never written cost nothing.
_SPARE_COUNTERS = 1 << 16


@cache
def _socket() -> socket.socket:
    return socket.socket(socket.AF_INET, socket.SOCK_DGRAM)


class Statistics:
    def __init__(self, netdev: str, is_wanted: Callable[[str], object]) -> None:
        self._is_wanted = is_wanted
        self._netdev, self._count = netdev.encode(errors="surrogateescape"), -1
        self._names: list[str] = []
        self._places = np.zeros(0, int)
        self._values = np.zeros(0, np.uint64)

    def read(self) -> dict[str, int]:
        """Raises OSError if the interface has gone."""
        if (count := self._counters()) != self._count:
            self._choose(count)
        if not self._names:
            return {}
        self._call(self._values, "II", _GSTATS, count)
        if struct.unpack_from("II", self._values.data)[1] != count:
            return {}
        return dict(zip(self._names, self._values[1 + self._places].tolist(), strict=True))

    def _counters(self) -> int:
        info = np.zeros(24, np.uint8)
        self._call(info, "IIQ", _GSSET_INFO, 0, 1 << _SS_STATS)
        _, _, sets, count = struct.unpack_from("IIQI", info.data)
        return int(count) if sets else 0

    def _choose(self, count: int) -> None:
        names: list[str] = []
        if count:
            strings = np.zeros(12 + (count + _SPARE_COUNTERS) * _NAME_BYTES, np.uint8)
            self._call(strings, "III", _GSTRINGS, _SS_STATS, count)
            fields = strings[12 : 12 + count * _NAME_BYTES].view(f"S{_NAME_BYTES}").tolist()
            names = [field.partition(b"\0")[0].decode(errors="replace") for field in fields]
        chosen = {name: place for place, name in enumerate(names) if self._is_wanted(name)}
        self._count, self._names, self._places = count, list(chosen), np.array(list(chosen.values()), int)
        self._values = np.zeros(1 + count + _SPARE_COUNTERS, np.uint64)

    def _call(self, buffer: np.ndarray, layout: str, *header: int) -> None:
        struct.pack_into(layout, buffer.data, 0, *header)
        request = struct.pack("16sP", self._netdev, buffer.ctypes.data).ljust(_IFREQ_BYTES, b"\0")
        fcntl.ioctl(_socket(), _SIOCETHTOOL, request)
