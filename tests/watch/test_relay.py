"""A relay, on a clock that the test turns."""

from railwright.watch.plane.limits import MAX_MESSAGE_BYTES
from railwright.watch.plane.relay import MAX_HELD_BYTES, Relay
from railwright.watch.wire.watch_pb2 import Batch, Notice, Order, Orders, Report
from tests.watch.wiring import whole


def connected(*hosts):
    relay = Relay(1.0)
    for host in hosts:
        relay.take_report(whole(host), 0)
    assert sent(relay, 0, is_new=True) == list(hosts)
    return relay


def sent(relay, now_s, is_new=False):
    data = relay.next_batch(is_new, now_s).SerializeToString()
    assert len(data) <= MAX_MESSAGE_BYTES
    return [report.host for report in Batch.FromString(data).reports]


def owes_whole(relay, host, now_s):
    order = relay.take_report(Report(host=host), now_s)
    return order is not None and order.resend


def test_orders_reach_their_own_host_once():
    relay, notice = connected("a", "b", "c"), Notice(digest=7, topics={"x": b"1"})
    relay.obey(Orders(term=3, orders=[Order(host="a", notice=notice), Order(host="b", resend=True)]))
    assert relay.term == 3
    assert relay.take_report(Report(host="a"), 1) == Order(host="a", notice=notice)
    assert relay.take_report(Report(host="a"), 1) is None
    assert [owes_whole(relay, host, 1) for host in "bbc"] == [True, True, False]
    assert relay.take_report(whole("b"), 1) is None


def test_a_notice_that_the_controller_no_longer_wants_is_not_handed_on():
    relay = connected("a")
    relay.take_report(Report(host="a"), 1)
    relay.obey(Orders(orders=[Order(host="a", notice=Notice(digest=7))]))
    sent(relay, 1)
    relay.obey(Orders())
    assert relay.take_report(Report(host="a"), 2) is None


def test_an_agent_that_has_gone_is_not_spoken_for():
    relay = connected("a")
    assert sent(relay, 1) == []
    relay.take_report(Report(host="a"), 1)
    assert sent(relay, 30, is_new=True) == []


def test_after_any_loss_a_whole_report_is_asked_for():
    relay = connected("a")
    assert not owes_whole(relay, "a", 1)
    assert owes_whole(relay, "stranger", 1)
    sent(relay, 1)
    sent(relay, 2, is_new=True)  # the batch before may be lost
    assert owes_whole(relay, "a", 2)
    relay.take_report(whole("a"), 2)
    assert not owes_whole(relay, "a", 9)  # as long as the controller is away
    sent(relay, 9)
    assert owes_whole(relay, "a", 9)


def test_memory_is_bounded_and_one_host_pushes_out_no_other():
    relay, megabyte = connected("a", "greedy"), {"x": bytes(1 << 20)}
    relay.take_report(Report(host="a"), 1)
    for _ in range(80):
        relay.take_report(Report(host="greedy", answers=megabyte), 1)
    assert sent(relay, 1) == ["a", *["greedy"] * 4]
    assert owes_whole(relay, "greedy", 1)
    for number in range(80):
        relay.take_report(whole(f"h{number}", answers=megabyte), 1)
        assert relay.held_bytes <= MAX_HELD_BYTES
    assert len(sent(relay, 1)) == 7
    assert owes_whole(relay, "h0", 1)
