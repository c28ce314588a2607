"""The state of a federation, for `coordinator status`, for metrics and for the log of `coordinator serve`."""

import logging
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Literal

from pydantic import BaseModel

from fedsharc.core.prometheus import Sample
from fedsharc.core.version import PROTOCOL, __version__
from fedsharc.deployment.check_ins import read_check_ins
from fedsharc.deployment.coordinator_folder import CoordinatorFolder
from fedsharc.deployment.flower.grid import last_heard
from fedsharc.deployment.status import RunStatus
from fedsharc.privacy import keys

_log = logging.getLogger(__name__)


class SiteState(BaseModel):
    name: str
    fingerprint: str
    state: Literal["online", "offline", "unknown"]
    offline_since: datetime | None
    # As it last told them. None if it has not.
    version: str | None = None
    protocol: int | None = None
    live_model: str | None = None
    waiting_peers: int | None = None


class Overview(BaseModel):
    version: str
    protocol: int
    address: str
    fingerprint: str
    served: bool
    invitation_ends: datetime
    sites: list[SiteState]
    run: RunStatus | None


def overview_of(coordinator: CoordinatorFolder) -> Overview:
    sites, heard, invitation = coordinator.sites(), last_heard(coordinator.path), coordinator.invitation
    told, states = read_check_ins(coordinator.path, sites), []
    for name, key in sites.items():
        since = (heard or {}).get(name, 0)
        states.append(
            SiteState(
                name=name,
                fingerprint=keys.fingerprint(key),
                state="unknown" if heard is None else "online" if since is None else "offline",
                offline_since=datetime.fromtimestamp(round(since), UTC) if since else None,
                **(told[name].model_dump(exclude={"fingerprint", "time"}) if name in told else {}),
            )
        )
    return Overview(
        version=__version__,
        protocol=PROTOCOL,
        address=invitation.address,
        fingerprint=coordinator.fingerprint,
        served=heard is not None,
        invitation_ends=invitation.authority.not_valid_after_utc,
        sites=states,
        run=RunStatus.read(coordinator.path),
    )


def samples_of(now: Overview) -> Iterator[Sample]:
    yield Sample("coordinator_info", "Its release.", 1, {"version": now.version, "protocol": str(now.protocol)})
    yield Sample("coordinator_invitation_end_seconds", "When the invitation ends.", now.invitation_ends.timestamp())
    for site in now.sites:
        own = {"site": site.name}
        yield Sample("coordinator_site_online", "1 if the site is connected.", site.state == "online", own)
        yield Sample("coordinator_site_waiting_peers", "Peers that it has not accepted.", site.waiting_peers or 0, own)
        told = {"version": site.version or "", "live_model": site.live_model or ""}
        yield Sample("coordinator_site_info", "What the site has told of itself.", 1, own | told)
    if run := now.run:
        yield Sample("coordinator_run_info", "The latest run.", 1, {"state": run.state, "stage": run.stage})
        yield Sample("coordinator_run_questions", "Those that it has asked.", run.exchanges)
        yield Sample("coordinator_run_most_questions", "The most that it will ask.", run.most_exchanges)


def log_changes(before: Overview, now: Overview) -> None:
    run = now.run if now.run and now.run.state == "running" else None
    during, was = f" in the stage '{run.stage}'" if run else "", {site.name: site for site in before.sites}
    for site in (site for site in now.sites if site.name in was):
        if (was[site.name].state, site.state) == ("online", "offline"):
            _log.warning("%s is lost%s.", site.name, during)
        elif site.state == "online" and was[site.name].offline_since:
            _log.info("%s is back%s.", site.name, during)
    earlier = before.run and (before.run.out, before.run.state, before.run.stage)
    if now.run and (now.run.out, now.run.state, now.run.stage) != earlier:
        _log.info("The run %s is %s%s.", now.run.out, now.run.state, during)
