"""One simulated NIC, as the files that the kernel and mlx5 would show for it."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from railwright.cluster.congestion import Dcqcn
from railwright.watch.simulated.runs import GBPS, Knobs

_DEFAULTS: dict[str, int] = Dcqcn().model_dump()
_HW_COUNTERS = (
    *("rp_cnp_handled", "np_cnp_sent", "np_ecn_marked_roce_packets", "packet_seq_err", "out_of_sequence"),
    *("duplicate_request", "local_ack_timeout_err", "req_cqe_error", "req_transport_retries_exceeded"),
)


def put(path: Path, text: str) -> None:
    """A reader sees the old text or the new, and never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}")
    draft.write_text(f"{text}\n")
    draft.replace(path)


def _overwrite(path: str, text: str) -> None:
    """Far quicker than `put`, for a text whose length never changes."""
    file = os.open(path, os.O_WRONLY | os.O_CREAT, 0o644)
    try:
        os.write(file, text.encode())
    finally:
        os.close(file)


class NicFolder:
    def __init__(self, sysfs: Path, number: int, names: Sequence[str]) -> None:
        self.device, self.netdev = f"mlx5_{number}", f"rdma{number}"
        address = f"0000:{0x18 + number:02x}:00.0"
        pci, rdma = sysfs / "bus/pci/devices" / address, sysfs / "class/infiniband" / self.device
        self._port = rdma / "ports/1"
        for folder in (pci / "net" / self.netdev, self._port / "hw_counters", sysfs / "commands"):
            folder.mkdir(parents=True, exist_ok=True)
        if not (rdma / "device").is_symlink():
            (rdma / "device").symlink_to(f"../../../bus/pci/devices/{address}")
        for end in ("current", "max"):
            put(pci / f"{end}_link_speed", "16.0 GT/s PCIe")
            put(pci / f"{end}_link_width", "16")
        put(rdma / "hca_type", "simulated")
        put(self._port / "link_layer", "Ethernet")
        put(self._port / "rate", f"{GBPS} Gb/sec (2X HDR)")
        self.set_link(is_up=True)

        knobs = {name: sysfs / "kernel/debug/mlx5" / address / "cc_params" / name for name in _DEFAULTS}
        ecn = sysfs / "class/net" / self.netdev / "ecn"
        self._knob_files = knobs | {"np_min_time_between_cnps": ecn / "roce_np/min_time_between_cnps"}
        self._knobs = dict(_DEFAULTS)
        self.set_knobs(_DEFAULTS)

        self._statistics = str(sysfs / "commands" / f"ethtool -S {self.netdev}")
        self._lines = [
            (i, name) for i, name in enumerate(names) if name not in _HW_COUNTERS and name[:4] != "sim_"
        ]
        self._files = [(names.index(name), str(self._port / "hw_counters" / name)) for name in _HW_COUNTERS]
        self._written: Sequence[int] = [-1] * len(names)

    def set_link(self, *, is_up: bool) -> None:
        put(self._port / "phys_state", "5: LinkUp" if is_up else "2: Polling")
        put(self._port / "state", "4: ACTIVE" if is_up else "1: DOWN")

    def set_counters(self, counts: Sequence[int]) -> None:
        lines = "".join(f"     {name}: {counts[i]:<20}\n" for i, name in self._lines)
        _overwrite(self._statistics, f"NIC statistics:\n{lines}")
        for i, path in self._files:
            if counts[i] != self._written[i]:
                _overwrite(path, f"{counts[i]:<20}\n")
        self._written = counts

    def set_knobs(self, knobs: Mapping[str, int]) -> None:
        for name, value in knobs.items():
            put(self._knob_files[name], str(value))

    def knobs(self) -> Knobs:
        """As on a real NIC, a value that is refused leaves the last one in force."""
        for name, path in self._knob_files.items():
            with suppress(OSError, ValueError, ValidationError):
                file = os.open(path, os.O_RDONLY)
                try:
                    value = int(os.read(file, 32))
                finally:
                    os.close(file)
                if value != self._knobs[name]:
                    Dcqcn.model_validate({name: value})
                    self._knobs[name] = value
        return tuple((name, value) for name, value in self._knobs.items() if value != _DEFAULTS[name])
