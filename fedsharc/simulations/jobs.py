"""From an assignment of rows to what an engine runs."""

from functools import partial
from pathlib import Path

from fedsharc.core.progress import Progress
from fedsharc.server.app import Job
from fedsharc.shared.settings import Settings
from fedsharc.simulations.assignment import Assignment
from fedsharc.simulations.personal_models import personalise_sites
from fedsharc.simulations.population import populate
from fedsharc.simulations.site_files import write_partition


def plan_job(assignment: Assignment, settings: Settings, out: Path, progress: Progress, resume: bool) -> Job:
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
        complete=partial(personalise_sites, partial(populate, assignment, settings), settings, out),
    )
