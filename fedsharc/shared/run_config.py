"""What a real site is told about a run, beside the questions. It is plain data, and holds no path and no code."""

import secrets
from datetime import UTC, datetime

from pydantic import Field

from fedsharc.core.records import Record, optional
from fedsharc.core.version import PROTOCOL, __version__
from fedsharc.data.layouts.layout import Task
from fedsharc.models.folder import RUN_ID
from fedsharc.shared.settings import Seed, Settings

TOLD_SETTINGS = {"task", "split_seed", "keep_artefacts", "leave_out"}  # a site reads its rows by these


class RunConfig(Record):
    """It rides on every message, so a site that restarts or joins late needs no other introduction."""

    version: str
    protocol: int = PROTOCOL
    run: str = Field(pattern=f"^{RUN_ID}$")
    attempt: str  # new with each resume, which may take back a step that a site remembers
    task: Task
    split_seed: Seed
    keep_artefacts: bool
    leave_out: tuple[str, ...]
    is_masked: bool
    is_private: bool
    shares_noise: bool = optional(False)
    uses_torch: bool = True
    code: tuple[str, ...] = optional(())  # the names and SHA-256 of the files that a site must have installed
    stage: str = Field("", pattern=r"^[\w ]{0,40}$")  # for the site's log
    cohort: tuple[str, ...] = ()  # the sites that take part now
    keep_rates: tuple[float, ...] | None = None  # of each class, once the sites have been counted


def new_run_id() -> str:
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(4)}"


def run_config_of(settings: Settings, run: str) -> RunConfig:
    told = settings.model_dump(include=TOLD_SETTINGS)
    told |= {"is_masked": settings.masking, "is_private": settings.is_private, "uses_torch": settings.is_network}
    told["shares_noise"] = settings.noise == "shared"
    return RunConfig(version=__version__, run=run, attempt=secrets.token_hex(4), **told)
