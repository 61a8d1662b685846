"""Configurations, kept whole so that the doctor can hold them against a plan."""

from collections.abc import Iterator
from typing import Any

from railwright.evidence.format import parses
from railwright.evidence.text import Text, pattern, word
from railwright.facts.base import Fact
from railwright.facts.configuration import EXPORT_MARK, Configuration

_EXPORT_PATH = (
    r"(?:^|/)(?:(?:bom|cables|netbox)/[\w-]+\.csv|nccl/nccl\.conf|hccl/(?:hccl\.env|[^/]+/hccn\.sh)"
    r"|frr/[^/]+/interfaces\.sh|kubernetes/(?:labels\.sh|kueue\.yaml|volcano\.yaml)"
    r"|host/(?:[^/]+/netplan\.yaml|(?:sysctl|limits)\.conf|grub\.cfg|(?:nics|bind|interrupts)\.sh))\Z"
)


def is_exported(text: Text) -> bool:
    return EXPORT_MARK in text.body[:300]


def whole_file(text: Text) -> Iterator[tuple[str, list[Fact]]]:
    """Of a file as it was saved, before long lines are cut and prompts looked for."""
    head = text.body[:20_000]
    if is_exported(text):
        device = word(rf"{EXPORT_MARK} .*, device (\S+)\.\s*$", head)
        yield "railwright-export", [Configuration(text.near(EXPORT_MARK), "export", device, text.body)]
    elif pattern(_EXPORT_PATH).search(text.file):
        yield "railwright-export", [Configuration(text.at(0), "placed", "", text.body)]
    if "name=" in head.lower() and (match := pattern(r"(?i)^[ \t]*(?:Switch|Block)Name=").search(head)):
        yield "slurm-topology", [Configuration(text.at(match.start()), "slurm", "", text.body)]


@parses("running-config", "\nrouter bgp ", "nv set system hostname ")
def running_config(text: Text) -> Iterator[Fact]:
    device = word(r"^(?:nv set system hostname|hostname|switchname) (\S+)", text.body) or text.host
    if not is_exported(text):
        yield Configuration(text.at(0, device), "switch", device, text.body)


@parses("sonic-config-db", '"DEVICE_METADATA"', holds="json")
def config_db(text: Text, data: Any) -> Iterator[Fact]:
    if text.is_whole and (device := data.get("DEVICE_METADATA", {}).get("localhost", {}).get("hostname")):
        yield Configuration(text.at(0, str(device)), "json", str(device), text.body)


@parses("hccl-rank-table", '"server_list"', holds="json")
def rank_table(text: Text, data: Any) -> Iterator[Fact]:
    if text.is_whole and "server_list" in data:
        yield Configuration(text.at(0), "json", "", text.body)
