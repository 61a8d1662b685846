"""The agent's loop."""

import asyncio
import json

from railwright.watch.actions.duties import action_duties
from railwright.watch.agent.duty import AgentOptions
from railwright.watch.agent.reporter import Reporter
from railwright.watch.jobs.duties import job_duties
from railwright.watch.plane.client import report_for_ever
from railwright.watch.wire.watch_pb2 import Batch, Orders


async def run_agent(options: AgentOptions) -> None:
    """Until it is cancelled."""
    reporter = Reporter(options.host)
    duties = [*job_duties(options, reporter), *action_duties(options, reporter)]
    digest = 0

    def next_batch(is_new: bool) -> Batch:
        reporter.must_be_whole |= is_new
        report = reporter.report()
        report.notice_digest = digest
        for duty in duties:
            duty.add_to(report)
        return Batch(reports=[report])

    def obey(orders: Orders) -> None:
        nonlocal digest
        for order in orders.orders:
            reporter.must_be_whole |= order.resend
            if order.HasField("notice"):
                digest = order.notice.digest
                topics = {topic: json.loads(data) for topic, data in order.notice.topics.items()}
                for duty in duties:
                    duty.follow(topics)

    await asyncio.gather(
        report_for_ever(options.upstream, next_batch, obey, options.interval_s),
        *(duty.run() for duty in duties),
    )
