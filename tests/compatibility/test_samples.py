"""Files that version 0.1 wrote or read. They never change: a new version of a format gets a new sample."""

import shutil
import time

import pytest
from cryptography import x509

import railwright as rw
from railwright.doctor.baselines import read_baseline
from railwright.runtime.elastic.register import Register, open_board
from railwright.tuning.study import open_study
from railwright.watch.actions.keeper import Keeper
from railwright.watch.actions.policy import load_policy
from railwright.watch.actions.sources import read_knobs
from railwright.watch.actions.versions import Version, Wanted
from railwright.watch.agent.duty import AgentOptions
from railwright.watch.plane.client import Upstream
from railwright.watch.plane.identity import read_identity, server_name_for
from railwright.watch.simulated.folders import NicFolder
from railwright.watch.simulated.runs import rates_of
from tests.compatibility.observed import SAMPLES
from tests.helpers import fabric_of


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(SAMPLES, tmp_path / "samples")


def test_cluster_file_and_its_catalogue():
    cluster = rw.load_cluster(SAMPLES / "cluster.yaml")
    counts = rw.design(fabric := rw.build_fabric(cluster))
    assert (counts.name, counts.gpus, counts.links["node_leaf"]) == ("A sample", 32, 16)
    (result,) = rw.simulate_collective(fabric, "all_reduce", "1G", algorithm="ring", ideal=True).results
    assert result.busbw_gbs == pytest.approx(4 * 200 / 8)  # the catalogue's NICs
    layout = rw.simulate_training(fabric).layout
    assert [layout[key] for key in ("tp", "pp", "dp", "global_batch")] == [4, 2, 4, 32]


def test_overlay():
    cluster = rw.load_cluster({"nodes": 2, "node": "dgx-h100"}, [f"@{SAMPLES / 'overlay.yaml'}"])
    assert (cluster.fabric.dcqcn.rp_ai_rate, cluster.fabric.qos.ecn.pmax) == (253, 0.09)
    assert read_knobs(SAMPLES / "overlay.yaml").knobs["rp_hai_rate"] == 497


def test_collectors_bundle():
    (port,) = [
        fact for file in rw.parse(SAMPLES / "collected.txt") for fact in file.facts if hasattr(fact, "state")
    ]
    assert (port.host, port.name, port.state) == ("gpu01", "mlx5_0", "active")


def test_alert_bundle():
    first = rw.diagnose(SAMPLES / "alert.json").findings[0]
    assert (first.rule, first.where) == ("network.link-errors", "leaf0/p0 ↔ n0/eth0")
    assert "200 CRC" in first.summary


def test_baseline():
    saved = read_baseline(SAMPLES / "baseline.json")
    assert (len(saved), saved["all_reduce, 32 ranks, 8589934592 B"]) == (5, 97.0)


def test_study_journal(copy):
    """Another release runs the trials again, since its model may differ. It must keep the old ones."""
    with open_study(copy / "study", workers=1) as study:
        assert [round(each["time_us"]) for each in study._finished.values()] == [22828, 23691, 22397]
    rw.sweep(fabric_of(2).cluster, copy / "study", "fabric.mtu=1024", workers=1)
    old, new = ((folder / "study/trials.jsonl").read_text() for folder in (SAMPLES, copy))
    assert new.startswith(old)
    assert new != old


def test_states_of_training(tmp_path):
    """Saved by two ranks. The optimisers have a rate of 0.1 and a momentum of 0.9."""
    from tests.runtime.test_pytorch import on_torch, torch
    from tests.runtime.test_slow_links import DDP, Given, averaged
    from tests.runtime.test_slow_links_server import heavy, push

    saved = torch.load(SAMPLES / "states.pt", weights_only=True)

    def body(rank, start):
        start("gloo")
        own, models = saved["ranks"][rank], [Given(4) for _ in range(3)]
        hooked = DDP(models[0])
        rw.compress_gradients(hooked, "top-k", fraction=0.25).load_state_dict(own["residuals"])
        sites = rw.LocalSteps(models[1], 2, outer=heavy)
        sites.load_state_dict(own["local steps"])
        found = [averaged(hooked, torch.zeros(4)).tolist(), sites.step(), models[1].parts[0][0].item()]
        settings = {"shards": [0], "sites": [1], "compensation": 0, "state": own["server"]}
        comm = rw.connect(tmp_path, rank, 2, rails="127.0.0.1")
        with comm, rw.ParameterServer(models[2], heavy, comm, **settings) as server:
            if rank:
                push(server, models[2], torch.zeros(4))
        return [*found, models[2].parts[0][0].item()]

    unsent, ends_round, shared, served = on_torch("aa", body)[1]
    assert unsent == [0, 2, 0, 0]  # of a gradient of [8, 2, 0, 0]
    # One round had made a change of 2, which left the shared weights 0.2 below this model's.
    assert (ends_round, shared) == (True, pytest.approx(-0.2 - 0.1 * (0.9 * 2 - 0.2)))
    assert served == pytest.approx(-0.1 - 0.1 * 0.9)  # one gradient of 1, and then its momentum
    with rw.Replica(model := Given(4), heavy(model.parameters())) as replica:
        replica.load_state_dict(saved["replica"])
        assert (replica.steps, next(replica.batches(10, 4, seed=None)).tolist()) == (1, [4, 5, 6, 7])


def test_policy():
    policy = load_policy(SAMPLES / "policy.yaml")
    assert (policy.fence.witnesses, policy.quarantine.cool_down_s, policy.job_fence.cap) == (2, 7200, 0.25)
    assert [hook.command for hook in policy.hooks] == [("true", "NodeName={host}", "Reason={reason}")]


def test_certificate():
    """A relay's, without its key."""
    found = read_identity((SAMPLES / "relay-cert.pem").read_bytes())
    assert (found.role, found.name, found.hosts) == ("relay", "pod1", {"node1", "node2"})
    issued = x509.load_pem_x509_certificate((SAMPLES / "relay-cert.pem").read_bytes())
    names = issued.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    assert set(names.get_values_for_type(x509.DNSName)) == set(map(server_name_for, found.hosts))


def test_agents_state(copy):
    nic = NicFolder(copy / "sys", 0, rates_of(2, (), (), 0).names)
    keeper = Keeper(AgentOptions(Upstream("127.0.0.1:0"), "n0", copy / "sys", copy / "agent", may_apply=True))
    assert (keeper.follow(None).running, dict(nic.knobs())) == ("1", {"rp_ai_rate": 40})
    assert (copy / "agent/files/llama/topology.xml").read_text() == "<system/>"
    keeper.follow(Wanted(good="2", versions=(Version(id="2"),)))
    assert dict(nic.knobs()) == {"rp_ai_rate": 7}  # what it held before railwright changed it


def test_export_manifest(copy):
    """It tells the files that an export may replace from those that the user has edited."""
    edited = shutil.copytree(copy / "export", copy / "edited")
    (edited / "slurm/tree/topology.conf").write_text("mine")
    with pytest.raises(rw.InputError, match="was edited since it was exported"):
        rw.export(fabric_of(2), "slurm", edited)
    rw.export(fabric_of(2), "slurm", copy / "export")
    assert "node[0-1]" in (copy / "export/slurm/tree/topology.conf").read_text()


def test_elastic_jobs_folder(copy):
    """Of three ranks, one died. Then the others finished."""
    register = Register(open_board(copy / "elastic", 60), 60, time.monotonic)
    view = register.recent_view()
    reports = register.reports(view)
    register.close()
    assert (view.generation, [(each.rank, each.host) for each in view.members]) == (1, [(0, "n0"), (1, "n1")])
    assert [why for _, why in view.dropped] == ["has exited"]
    assert [(each.sequence, each.has_left) for each in reports.values()] == [(4, True)] * 2
