"""`coordinator deliver`: a finished run's model, to sites that lack it."""

import hashlib
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from fedsharc.core.errors import InputError, RunError
from fedsharc.core.own_code import identity_of, is_own
from fedsharc.core.progress import Progress
from fedsharc.deployment import locks
from fedsharc.deployment.coordinator_folder import CoordinatorFolder
from fedsharc.deployment.flower.grid import last_heard, run_on_superlink
from fedsharc.deployment.status import SERVE, TRAIN
from fedsharc.models.folder import GRAPH, read_bundle, read_provenance
from fedsharc.server.app import build_delivery_app
from fedsharc.server.configuration import SETTINGS, read_choices, resolve_settings
from fedsharc.server.federation.cohort import RealSites
from fedsharc.server.run_folder import MODEL
from fedsharc.shared.run_config import run_config_of

_DEADLINE = 600.0


def deliver(coordinator: CoordinatorFolder, run: Path, names: Sequence[str], progress: Progress) -> None:
    """To the sites `names`, or else to all. One that has the model already keeps what it made of it."""
    if not all((run / name).exists() for name in (SETTINGS, MODEL)):
        raise InputError(f"{run}: is no finished run's folder. Name the one that holds {SETTINGS} and {MODEL}/.")
    bundle, enrolled = read_bundle(run / MODEL), coordinator.nodes()
    # The run that this one updated need not be there any more.
    settings = resolve_settings(read_choices(run / SETTINGS) | {"from_run": ""}).replace(deadline=_DEADLINE, without=())
    if not enrolled:
        raise InputError(f"{coordinator.path}: has no site. Run `fedsharc coordinator enrol`.")
    if unknown := [name for name in names if name not in enrolled]:
        raise InputError(f"{unknown[0]}: is not enrolled. The sites are: {', '.join(enrolled)}.")
    if (heard := last_heard(coordinator.path)) is None:
        raise InputError(f"{coordinator.path}: is not being served. Start `fedsharc {SERVE}`, and leave it running.")
    online = {name: enrolled[name] for name in names or enrolled if heard.get(name, 0) is None}
    config = run_config_of(settings, read_provenance(run / MODEL).run or _name_for(run / MODEL / GRAPH))
    real = RealSites(
        lambda: online, settings, config.replace(code=(identity_of(settings.model),) if is_own(settings.model) else ())
    )
    if online:
        with locks.alone(coordinator.path, TRAIN):
            run_on_superlink(build_delivery_app(bundle, real, progress), coordinator.path)
    if offline := [name for name in names or enrolled if name not in online]:
        raise RunError(f"{', '.join(offline)}: offline, and so not given the model. Deliver it again later, with --to.")


def _name_for(graph: Path) -> str:
    """A model of 0.1 does not say which run made it."""
    written = datetime.fromtimestamp(graph.stat().st_mtime, UTC)
    return f"{written:%Y%m%d-%H%M%S}-{hashlib.sha256(graph.read_bytes()).hexdigest()[:8]}"
