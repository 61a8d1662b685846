"""The evidence that a controller keeps with an alert."""

import json

import pytest

import railwright as rw

AT = ["node1's agent", 0, "", "node1"]


def version_1(peer_port):
    """As the first release wrote it. Every later one must read this."""
    counters = {"at": AT, "port": "mlx5_0"}
    facts = [
        ["PortCounters", {**counters, "values": {"rx_crc_errors_phy": 5}, "time_s": 100.0}],
        ["PortCounters", {**counters, "values": {"rx_crc_errors_phy": 905}, "time_s": 110.0}],
        ["Neighbour", {"at": AT, "port": "mlx5_0", "peer": "leaf1", "peer_port": peer_port}],
        ["KindFromALaterVersion", {"at": AT}],
    ]
    head = '{"format": "railwright-alert", "version": 1, "alert": {"rule": "x", "where": "y"}, "facts": [\n'
    return head + ",\n".join(map(json.dumps, facts)) + "\n]}\n"


@pytest.mark.parametrize("peer_port", ["swp2", "1", "2", "a", "port", "interface"])
def test_a_bundle_is_read_and_never_taken_for_a_cable_sheet(tmp_path, peer_port):
    (tmp_path / "bundle").write_text(version_1(peer_port))
    diagnosis = rw.diagnose(tmp_path / "bundle")
    assert [(file.status, file.format) for file in diagnosis.files] == [("read", "railwright-alert")]
    (finding,) = diagnosis.findings
    assert finding.where == f"leaf1/{peer_port} ↔ node1/mlx5_0"
    assert "900 CRC or symbol errors in 10" in finding.summary
