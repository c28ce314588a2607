"""From an assignment of rows to what an engine runs."""

from functools import partial
from pathlib import Path

from fedsharc.core.progress import Progress
from fedsharc.server.app import Job
from fedsharc.shared.settings import Settings
from fedsharc.simulations.assignment import Assignment
from fedsharc.simulations.site_files import write_partition
from fedsharc.strategies import strategy_of


def plan_job(assignment: Assignment, settings: Settings, out: Path, progress: Progress, resume: bool) -> Job:
    strategy_of(settings)  # a faulty file should fail now, not after the vote
    # With a site for each file or value, the rows decide how many there are.
    settings = settings.replace(sites=len(assignment.names))
    return Job(
        settings,
        assignment.origin,
        out,
        progress,
        resume,
        assignment.fingerprint(),
        add_files=partial(write_partition, assignment),
    )
