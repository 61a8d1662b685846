"""What an agent does for jobs."""

from railwright.watch.agent.duty import AgentOptions, Duty
from railwright.watch.agent.reporter import Reporter


def job_duties(options: AgentOptions, reporter: Reporter) -> list[Duty]:
    return []
