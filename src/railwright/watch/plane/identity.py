"""What a certificate says of its holder, and the folder that holds one."""

import hashlib
import logging
import time
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from urllib.parse import quote, unquote

from railwright.errors import InputError, bad_input, quoted
from railwright.extras import extra
from railwright.files.hostlists import expand

AUTHORITY, CERTIFICATE, KEY = "ca.pem", "cert.pem", "key.pem"
MAX_NAMES = 2000
"""Of one certificate. With more, a relay's would be too long for a TLS handshake."""

# Servers are known by what they may do, and not by their addresses. .invalid is no one's domain (RFC 2606).
_DOMAIN, _SCHEME = "railwright.invalid", "railwright:"
EVERY_SERVER_NAME = f"*.{_DOMAIN}"
_MAX_FILE_BYTES = 1 << 20
_log = logging.getLogger("railwright.watch")


@dataclass(frozen=True)
class Identity:
    role: str
    """controller, relay, agent or operator."""
    name: str
    hosts: frozenset[str]
    """Those that it may speak for."""
    expires_at: float

    @property
    def server_name(self) -> str:
        """What it demands of a server. An agent also accepts a relay, if that was issued for it."""
        return server_name_for(self.name) if self.role == "agent" else f"controller.{_DOMAIN}"


def server_name_for(host: str) -> str:
    return f"{hashlib.sha256(host.encode()).hexdigest()[:20]}.{_DOMAIN}"


def identity_uri(role: str, name: str, host_list: str) -> str:
    return _SCHEME + "/".join(quote(each, safe="") for each in (role, name, host_list))


@lru_cache(4096)
def read_identity(certificate: bytes) -> Identity:
    """Raises ValueError. It checks no signature: TLS has done that."""
    x509 = extra("cryptography.x509", "watch")
    read = x509.load_pem_x509_certificate(certificate)
    uris = [
        uri
        for extension in read.extensions
        if isinstance(extension.value, x509.SubjectAlternativeName)
        for uri in extension.value.get_values_for_type(x509.UniformResourceIdentifier)
        if uri.startswith(_SCHEME) and uri.count("/") == 2
    ]
    if len(uris) != 1:
        raise ValueError("the certificate names no role")
    role, name, host_list = map(unquote, uris[0].removeprefix(_SCHEME).split("/"))
    return Identity(role, name, frozenset(expand(host_list, MAX_NAMES)), read.not_valid_after_utc.timestamp())


@dataclass(frozen=True, repr=False)
class Credentials:
    authority: bytes
    certificate: bytes
    key: bytes


class TlsFolder:
    """With `roles`, the certificate must be one of ours, and of such a role."""

    def __init__(self, folder: Path, roles: tuple[str, ...] = ()) -> None:
        self._folder, self._roles = folder, roles
        self._complaint = ""
        self._good = self._checked(self._read())

    def current(self) -> Credentials:
        """The same object until the files change. Halfway through a renewal, the last good ones stay."""
        try:
            if (found := self._read()) != self._good:
                self._good = self._checked(found)
                _log.info("Using the new certificate in %s", self._folder)
        except InputError as error:
            if str(error) != self._complaint:
                _log.warning("Keeping the old certificate: %s", error)
            self._complaint = str(error)
        return self._good

    @property
    def identity(self) -> Identity:
        return read_identity(self._good.certificate)

    def _read(self) -> Credentials:
        def read(name: str) -> bytes:
            try:
                with (self._folder / name).open("rb") as file:
                    return file.read(_MAX_FILE_BYTES)
            except OSError as error:
                remedy = f"The folder must hold {AUTHORITY}, {CERTIFICATE} and {KEY}."
                raise bad_input(str(error.strerror), str(self._folder / name), remedy) from None

        return Credentials(read(AUTHORITY), read(CERTIFICATE), read(KEY))

    def _checked(self, found: Credentials) -> Credentials:
        x509 = extra("cryptography.x509", "watch")
        keys = extra("cryptography.hazmat.primitives.serialization", "watch")
        where, remedy = str(self._folder), "`railwright certificates` issues and renews them."
        try:
            x509.load_pem_x509_certificates(found.authority)
            certificate = x509.load_pem_x509_certificate(found.certificate)
            key = keys.load_pem_private_key(found.key, None)
            role = read_identity(found.certificate).role if self._roles else ""
        except (ValueError, TypeError):
            raise bad_input("its certificates or its key cannot be read", where, remedy) from None
        if key.public_key() != certificate.public_key():
            raise bad_input(f"{KEY} is not the key of {CERTIFICATE}", where, remedy)
        if (end := certificate.not_valid_after_utc).timestamp() < time.time():
            raise bad_input(f"its certificate expired on {end:%Y-%m-%d at %H:%M} UTC", where, remedy)
        if self._roles and role not in self._roles:
            needed = " or ".join(self._roles)
            raise bad_input(f"its certificate has the role {role}, and this needs {needed}", where, remedy)
        return found


def check_issued_for(folder: Path, host: str) -> None:
    """Every server would refuse the host's reports, so to try again would not help."""
    identity = TlsFolder(folder, ("agent", "relay")).identity
    if host not in identity.hosts:
        raise bad_input(
            f"its certificate is for {quoted(identity.name)}, and this host is {quoted(host)}",
            str(folder),
            "Give --tls this host's own folder, or --host the name that the certificate was issued for.",
        )
