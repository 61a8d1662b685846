"""The webhook, with a real HTTP server at the other end."""

import base64
import json
import threading
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from railwright.errors import InputError
from railwright.watch.views.webhook import Limits, Webhook, read_target
from tests.watch.scene import Scene
from tests.watch.services import until
from tests.watch.shown import CORRUPT, NASTY, RESENT, Shown

QUICK = Limits(attempts=3, attempt_s=60, first_pause_s=0.01)


@contextmanager
def receiver(*answers):
    """Each is a code, an Event to wait for, or "trickle". After them all it answers 200."""
    posts, rest, ended = [], list(answers), threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            answer = rest.pop(0) if rest else 200
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            posts.append(body | {"path": self.path, "login": self.headers["Authorization"]})
            if answer == "trickle":
                with suppress(OSError):
                    while not ended.wait(0.02):
                        self.wfile.write(b"H")
                return
            self.send_response(answer if isinstance(answer, int) else answer.wait(90) and 200)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield f"http://bot:SECRET@127.0.0.1:{server.server_port}/SECRET?key=SECRET", posts
        finally:
            ended.set()
            server.shutdown()


def changes(count):
    scene = Scene()
    scene.run(4, {"node1/mlx5_0/rx_crc_errors_phy": 100})
    first = scene.changes[0]
    return [replace(first, alert=replace(first.alert, id=str(number))) for number in range(count)]


def test_an_alert_is_told_in_order_and_ticks_go_on_while_the_receiver_hangs(tmp_path, caplog):
    released = threading.Event()
    with (
        receiver(released) as (url, posts),
        Shown([NASTY], ["a"]).running(tmp_path, caplog, webhook=url) as shown,
    ):
        for rates in ((0, 400, 0), (0, 400, 400), (0, 0, 0)):
            shown.rates[NASTY][0, [CORRUPT, RESENT]] = rates[1:]
            shown.run(6)
        assert len(posts) <= 1
        released.set()
        until(lambda: len(posts) == 3)
    assert [post["event"] for post in posts] == ["opened", "changed", "cleared"]
    first = posts[0]
    assert first["alert"]["where"] == f"{NASTY}/a ↔ leaf0/p0"
    assert first["text"].startswith("Simulated. Opened error: &lt;/script&gt;")
    assert not any(each in first["text"] for each in ("<", "@all", "\n", "\x1b"))
    assert first["path"] == "/SECRET?key=SECRET"
    assert base64.b64decode(first["login"].removeprefix("Basic ")) == b"bot:SECRET"


def test_it_tries_again_only_where_that_may_help_and_keeps_its_secret(caplog):
    with receiver(503, 429, 200, 307, 404, 500, 500, 500) as (url, posts):
        with closing(Webhook(read_target(url), QUICK)) as webhook:
            webhook.offer(changes(5), False)
            until(lambda: webhook.outcomes.total() == 5)
        assert "".join(post["alert"]["id"] for post in posts) == "000123334"
        assert webhook.outcomes == {"delivered": 2, "failed": 3, "dropped": 0}
    assert "redirects are not followed" in caplog.text
    assert "SECRET" not in caplog.text + repr(read_target(url))


def test_an_answer_that_never_ends_is_cut_off():
    limits = replace(QUICK, attempts=1, attempt_s=0.3)
    with receiver("trickle") as (url, _), closing(Webhook(read_target(url), limits)) as webhook:
        webhook.offer(changes(1), False)
        until(lambda: webhook.outcomes["failed"])


def test_a_full_queue_keeps_the_newest():
    with receiver() as (url, posts), closing(Webhook(read_target(url), replace(QUICK, queued=2))) as webhook:
        webhook.offer(changes(5), False)
        until(lambda: webhook.outcomes["delivered"] == 2)
    assert ([post["alert"]["id"] for post in posts], webhook.outcomes["dropped"]) == (["3", "4"], 3)


@pytest.mark.parametrize(
    "url",
    [
        "SECRET",
        "file:///SECRET",
        "http:///SECRET",
        "http://a:SECRET/",
        "http://a/SECRET x",
        "http://a..b/SECRET",
    ],
)
def test_a_bad_url_is_refused_without_being_quoted(url):
    with pytest.raises(InputError, match="--webhook") as caught:
        read_target(url)
    assert "SECRET" not in str(caught.value)
