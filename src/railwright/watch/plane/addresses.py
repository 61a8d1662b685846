"""Addresses, and the rule that only loopback goes without TLS."""

import ipaddress
import re
from dataclasses import dataclass

from railwright.errors import bad_input, quoted

_ADDRESS = re.compile(r"(\[[0-9A-Fa-f:.]+\]|[A-Za-z0-9_][A-Za-z0-9_.-]{0,252}):([0-9]{1,5})")


@dataclass(frozen=True)
class Address:
    host: str
    port: int

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host.strip("[]")).is_loopback
        except ValueError:
            return self.host.lower() == "localhost"


def read_address(text: str, option: str, *, has_tls: bool, tls_option: str = "--tls") -> Address:
    match = _ADDRESS.fullmatch(text.strip())
    # gRPC would take unix:7460 for the name of a file.
    if not match or int(match[2]) > 65_535 or match[1] in ("unix", "unix-abstract"):
        raise bad_input(f"{quoted(text)} is not HOST:PORT", option, "Write it like 127.0.0.1:7460.")
    address = Address(match[1], int(match[2]))
    if not (has_tls or address.is_loopback):
        remedy = f"Give {tls_option} a folder of certificates"
        remedy += ", which `railwright certificates` makes." if tls_option == "--tls" else "."
        raise bad_input(f"{address} is not on loopback, and so needs mutual TLS", option, remedy)
    return address


def read_addresses(text: str, option: str, *, has_tls: bool) -> list[Address]:
    words = text.replace(",", " ").split() or [text]
    return list(dict.fromkeys(read_address(word, option, has_tls=has_tls) for word in words))
