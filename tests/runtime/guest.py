"""Runs a script on Debian's kernel under qemu, where Soft-RoCE gives two real RDMA devices."""

import platform
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.runtime.native import ROOT

_KERNEL = ROOT / "build/guest-kernel"
_LIBRARIES = Path("/usr/lib/x86_64-linux-gnu")
_TOOLS = ("busybox", "ip", "rdma")
_MODULES = "crc32_generic udp_tunnel ip6_udp_tunnel ib_core ib_uverbs rdma_rxe veth"
# Each device's link-local addresses come first, so that the right GID is not the first of any kind.
_INIT = f"""#!/bin/busybox sh
/bin/busybox --install -s /bin
mkdir -p /proc /sys /dev /tmp
mount -t proc proc /proc; mount -t sysfs sysfs /sys; mount -t devtmpfs dev /dev
for module in {_MODULES}; do insmod /modules/$module.ko; done
ip link set lo up
/bin/ip link add veth0 type veth peer name veth1
for n in 0 1; do
    ip link set veth$n mtu 4200 up
    /bin/rdma link add rxe$n type rxe netdev veth$n
    ip address add 169.254.$n.1/24 dev veth$n
    ip address add 10.0.$n.1/24 dev veth$n
done
sleep 1
sh /script
poweroff -f
"""


def run_in_guest(folder, script, files):
    """What the script prints. `files` maps paths in the guest to files here."""
    programs = {name: shutil.which(name) for name in ("qemu-system-x86_64", "cpio", *_TOOLS)}
    provider = next(_LIBRARIES.glob("libibverbs/librxe-*.so"), None)
    if platform.machine() != "x86_64" or not all(programs.values()) or not provider:
        pytest.skip("needs x86-64, qemu-system-x86, busybox-static, cpio, iproute2 and ibverbs-providers")
    if not Path("/usr/include/infiniband/verbs.h").exists() or not _KERNEL.is_dir():
        pytest.skip("needs libibverbs-dev, and the kernel that .ci/guest-kernel unpacks")

    files = {**files, **{f"/bin/{name}": programs[name] for name in _TOOLS}, provider: provider}
    binaries = [path for path in map(Path, files.values()) if path.read_bytes().startswith(b"\x7fELF")]
    linked = subprocess.run(["ldd", *binaries], capture_output=True, text=True, check=False).stdout
    files |= {library: library for library in re.findall(r"(/\S+) \(0x", linked)}
    files |= {f"/modules/{name}.ko": next(_KERNEL.rglob(f"{name}.ko")) for name in _MODULES.split()}
    files["/etc/libibverbs.d/rxe.driver"] = "/etc/libibverbs.d/rxe.driver"
    root = folder / "root"
    for inside, outside in files.items():
        target = root / Path(inside).relative_to("/")
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(outside, target)
    (root / "script").write_text(script)
    (root / "init").write_text(_INIT)
    (root / "init").chmod(0o755)
    names = "\n".join(str(path.relative_to(root)) for path in sorted(root.rglob("*")))
    pack = ["cpio", "--quiet", "-o", "-H", "newc", "-O", folder / "initramfs"]
    subprocess.run(pack, input=names, text=True, cwd=root, check=True)

    boot = [
        *("qemu-system-x86_64", "-accel", "tcg", "-m", "1024", "-nic", "none", "-no-reboot"),
        *("-cpu", "Nehalem"),  # the oldest that NumPy runs on
        *("-display", "none", "-serial", "stdio", "-kernel", next(_KERNEL.glob("boot/vmlinuz-*"))),
        *("-initrd", folder / "initramfs", "-append", "console=ttyS0 quiet panic=-1 mitigations=off"),
    ]
    done = subprocess.run(
        boot, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=600, check=True
    )
    return done.stdout
