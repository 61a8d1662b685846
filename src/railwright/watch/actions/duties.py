"""What an agent does for actions."""

from railwright.watch.agent.duty import AgentOptions, Duty
from railwright.watch.agent.reporter import Reporter


def action_duties(options: AgentOptions, reporter: Reporter) -> list[Duty]:
    return []
