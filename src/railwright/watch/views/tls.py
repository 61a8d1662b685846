"""Mutual TLS for the page and the metrics, with the certificates of gRPC. Only operators may look."""

import socket
import ssl
import threading
from contextlib import suppress
from pathlib import Path

from railwright.watch.plane.identity import CERTIFICATE, KEY, TlsFolder, read_identity


class OperatorsOnly:
    """It takes up a renewed certificate at the next connection."""

    def __init__(self, folder: Path) -> None:
        self._path, self._folder, self._lock = folder, TlsFolder(folder, ("controller",)), threading.Lock()
        self._credentials = self._folder.current()
        self._context = self._context_for(self._credentials.authority)

    def __call__(self, connection: socket.socket) -> ssl.SSLSocket:
        with self._lock, suppress(OSError):  # the files may change again while they are read
            if (found := self._folder.current()) is not self._credentials:
                self._context, self._credentials = self._context_for(found.authority), found
        secured = self._context.wrap_socket(connection, server_side=True)
        with suppress(ValueError):
            certificate = ssl.DER_cert_to_PEM_cert(secured.getpeercert(binary_form=True) or b"")
            if read_identity(certificate.encode()).role == "operator":
                return secured
        secured.close()
        raise PermissionError("the certificate is not an operator's")

    def _context_for(self, authority: bytes) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.verify_mode = ssl.CERT_REQUIRED
        # A resumed session would outlast its certificate.
        context.minimum_version, context.num_tickets = ssl.TLSVersion.TLSv1_3, 0
        context.load_verify_locations(cadata=authority.decode("ascii", "ignore"))
        context.load_cert_chain(self._path / CERTIFICATE, self._path / KEY)
        return context
