"""Nothing that was acknowledged is lost, with real controllers on SQLite and on real etcd."""

import asyncio
import ipaddress
import itertools
import random
import signal
import sqlite3
import threading
from contextlib import ExitStack, closing, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from aetcd import rpc
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from railwright.errors import ControllerError, InputError
from railwright.watch.controller import Controller
from railwright.watch.options import ControllerOptions
from railwright.watch.plane.client import Upstream, operate
from railwright.watch.plane.sqlite import SqliteStore
from railwright.watch.plane.store import Deposed
from railwright.watch.plane.stores import open_store
from railwright.watch.plane.tenure import Tenure
from railwright.watch.wire.watch_pb2 import Request
from tests.helpers import needs
from tests.watch.etcd_cluster import Etcd
from tests.watch.services import QUICK, controller, until
from tests.watch.wiring import batch, call_on, channel_to, eventually, exchange, running, send, stream_on

VERSION_1 = Path(__file__).with_name("state-v1.sql")


def kept(status):
    return [alert["id"] for alert in status["alerts"]], status["quarantined"], status["rollout"]["knobs"]


def fill(service):
    """An open alert, a quarantine and a setting. Gives the status that acknowledges them."""
    service.status_once(bool)
    asyncio.run(send(service.address, batch("gone")))
    service.operate("quarantine", hosts=["bad1"], reason="a test")
    service.operate("rollout", knobs={"rp_ai_rate": 77})
    status = service.status_once(lambda status: status["alerts"])
    assert kept(status)[1:] == (["bad1"], {"rp_ai_rate": 77})
    return status


def test_sigkill_at_any_moment_loses_nothing_on_sqlite(tmp_path):
    moments, acknowledged, numbers = random.Random(9), {"bad1"}, itertools.count()
    for round_ in range(4):
        with controller(tmp_path, *QUICK) as service:
            if round_ == 0:
                alerts, _, knobs = kept(fill(service))
            status = service.status_once(bool)
            assert (kept(status)[0], kept(status)[2]) == (alerts, knobs)
            assert acknowledged <= set(status["quarantined"])
            if round_ == 3:
                break
            killer = threading.Timer(moments.uniform(0, 0.3), service.process.kill)
            with suppress(ControllerError):
                for count in itertools.count():
                    service.operate("quarantine", hosts=[host := f"h{next(numbers)}"], reason="a test")
                    acknowledged.add(host)
                    if count == 0:
                        killer.start()
            killer.join()


@needs("etcd")
def test_the_leader_is_killed_then_frozen_then_loses_etcd(tmp_path):
    policy, drained = tmp_path / "policy.yaml", tmp_path / "drained"
    drained.mkdir()
    policy.write_text(f"version: 1\nhooks: [{{when: quarantined, command: [touch, '{drained}/{{host}}']}}]")
    with ExitStack() as stack:
        etcd = stack.enter_context(Etcd(tmp_path, 3))
        options = *QUICK, "--etcd", ",".join(etcd.addresses), "--policy", policy
        first = stack.enter_context(controller(tmp_path / "a", *options))
        first.logged("Leading")
        others = [stack.enter_context(controller(tmp_path / name, *options)) for name in "bc"]
        upstream = Upstream(",".join(each.address for each in (first, *others)))
        before = fill(first)
        until((drained / "bad1").exists)

        first.process.kill()
        etcd.kill(0)  # the one that they all use
        (second,) = until(lambda: [each for each in others if "Leading" in each.log])
        after = operate(upstream, "status", {}, 60)
        assert kept(after) == kept(before)
        assert after["term"] > before["term"]
        (third,) = (each for each in others if each is not second)

        async def ask_the_frozen():
            async with channel_to(second.address) as channel:
                stream = stream_on(channel)
                assert (await exchange(stream, b"")).term
                second.process.send_signal(signal.SIGSTOP)
                await asyncio.to_thread(third.logged, "Leading")
                request = Request(verb="quarantine", arguments=b'{"hosts": ["late"], "reason": "a test"}')
                asked = asyncio.gather(
                    call_on(channel, request.SerializeToString()), exchange(stream, batch("x"))
                )
                await asyncio.to_thread(third.operate, "quarantine", hosts=["bad2"], reason="a test")
                second.process.send_signal(signal.SIGCONT)
                return await asked

        # A connection may time out while its server is frozen, which is a refusal too.
        assert set(asyncio.run(ask_the_frozen())) <= {"FAILED_PRECONDITION", "UNAVAILABLE"}
        second.logged("(?s)No longer leading.*Standing by")

        etcd.kill(1)
        third.logged("No longer leading")
        with pytest.raises(ControllerError, match="does not lead"):
            operate(upstream, "status", {}, 1)
        etcd.start(0)
        alerts, quarantined, knobs = kept(operate(upstream, "status", {}, 60))
        assert (alerts, quarantined, knobs) == (kept(before)[0], ["bad1", "bad2"], kept(before)[2])
        until(lambda: {path.name for path in drained.iterdir()} == {"bad1", "bad2"})


def self_signed(folder):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name, loopback = (
        x509.Name.from_rfc4514_string("CN=etcd"),
        x509.IPAddress(ipaddress.ip_address("127.0.0.1")),
    )
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
        .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
        .add_extension(x509.SubjectAlternativeName([loopback]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    (folder / "key.pem").write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain))
    for file in ("ca.pem", "cert.pem"):
        (folder / file).write_bytes(certificate.public_bytes(pem))
    return folder


@needs("etcd")
def test_etcd_itself_refuses_the_write_of_one_that_believes_it_leads(tmp_path, monkeypatch):
    # With a clock that stands still and no renewals, only the transaction's condition is left.
    monkeypatch.setattr("railwright.watch.plane.etcd._now_s", lambda: 0.0)
    monkeypatch.setattr("railwright.watch.plane.etcd._RENEW_S", 1e6)
    monkeypatch.setattr("railwright.watch.plane.etcd.LEASE_S", 600)

    async def check(address):
        options = ControllerOptions(tmp_path, "", (f"https://{address}",), etcd_tls=tmp_path)
        old, new = await open_store(options), await open_store(options)
        term = await old.campaign()
        await old.write({"a": b"1", "b": b"2"})
        await old.write({"c": b"3"}, ["b"])
        old._writes -= 1  # as when the answer was lost, and the write is sent again
        await old.write({"c": b"twice"})
        old._renewing.cancel()
        async with channel_to(address, tmp_path, "") as channel:
            await rpc.KVStub(channel).DeleteRange(rpc.DeleteRangeRequest(key=b"/railwright/leader"))
            assert await new.campaign() > term
            assert old.leads()
            with pytest.raises(Deposed):
                await old.write({"a": b"late"}, ["c"])
            assert await new.load() == {"a": b"1", "c": b"3"}
            await new.resign()
            await rpc.KVStub(channel).Put(rpc.PutRequest(key=b"/railwright/version", value=b"2"))
        with pytest.raises(InputError, match="a later railwright"):
            await new.campaign()
        await old.close()
        await new.close()

    with Etcd(tmp_path, tls=self_signed(tmp_path)) as etcd:
        asyncio.run(asyncio.wait_for(check(etcd.addresses[0]), 90))


def test_what_is_left_of_one_term_cannot_write_in_the_next(tmp_path):
    async def check():
        store = SqliteStore(tmp_path)
        old, new = Tenure(store), Tenure(store)
        await old.campaign()
        await old.resign()
        await new.campaign()
        with pytest.raises(Deposed):
            await old.write({"a": b"1"})
        with pytest.raises(InputError, match="at most"):
            await new.write({"a": bytes(2 << 20)})
        assert await new.load() == {}
        await store.close()

    asyncio.run(check())


def test_a_state_of_version_1_opens(tmp_path):
    """Never write the file anew: it stands for users' states."""

    def execute(script):
        with closing(sqlite3.connect(tmp_path / "controller.sqlite")) as database:
            database.executescript(script)

    async def status():
        service = Controller(ControllerOptions(tmp_path, "127.0.0.1:0"))
        async with running(service.run()) as task:
            await eventually(lambda: service.leading() or task.done())
            return service.leader.status()

    execute(VERSION_1.read_text())
    found = asyncio.run(status())
    assert [(alert["rule"], alert["where"]) for alert in found["alerts"]] == [("host.silent", "gone")]
    assert kept(found)[1:] == (["bad1"], {"rp_ai_rate": 77})
    assert (found["term"], found["hosts"][0]["name"]) == (2, "gone")
    for script, message in (
        ("UPDATE state SET value = x'00' WHERE key = 'hosts'", "damaged"),
        ("PRAGMA user_version = 2", "a later railwright"),
    ):
        execute(script)
        with pytest.raises(InputError, match=message):
            asyncio.run(Controller(ControllerOptions(tmp_path, "127.0.0.1:0")).run())
