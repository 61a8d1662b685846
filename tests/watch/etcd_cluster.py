"""Real etcd servers on loopback."""

import socket
import subprocess
from contextlib import ExitStack


def free_ports(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


class Etcd:
    """With `tls`, a folder of ca.pem, cert.pem and key.pem, clients need a certificate."""

    def __init__(self, folder, members=1, tls=None):
        ports = free_ports(2 * members)
        self.addresses = [f"127.0.0.1:{port}" for port in ports[:members]]
        self._peers = [f"http://127.0.0.1:{port}" for port in ports[members:]]
        self._folder, self._tls, self._processes = folder, tls, {}

    def __enter__(self):
        for member in range(len(self.addresses)):
            self.start(member)
        return self

    def __exit__(self, *_):
        for member in self._processes:
            self.kill(member)

    def start(self, member):
        url, peer = f"{'https' if self._tls else 'http'}://{self.addresses[member]}", self._peers[member]
        options = {
            "name": f"m{member}",
            "data-dir": self._folder / f"etcd{member}",
            "listen-client-urls": url,
            "advertise-client-urls": url,
            "listen-peer-urls": peer,
            "initial-advertise-peer-urls": peer,
            "initial-cluster": ",".join(f"m{i}={each}" for i, each in enumerate(self._peers)),
        }
        if self._tls:
            files = {"trusted-ca-file": "ca.pem", "cert-file": "cert.pem", "key-file": "key.pem"}
            options |= {key: self._tls / name for key, name in files.items()} | {"client-cert-auth": "true"}
        command = ["etcd", *(f"--{key}={value}" for key, value in options.items())]
        self._processes[member] = subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )

    def kill(self, member):
        self._processes[member].kill()
        self._processes[member].wait()
