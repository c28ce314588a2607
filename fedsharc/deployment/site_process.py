"""The process that `site run` keeps running: Flower's SuperNode, with the installed ClientApp inside it.

Python never unloads a library. So the process replaces itself with a fresh one before it needs another set of
libraries, and when a run is over. All that a run needs is on the disk, as after a kill.
"""

import json
import logging
import os
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from threading import Lock, Thread
from typing import TYPE_CHECKING, Any, NoReturn

import httpx

from fedsharc.client.host import Host, Libraries
from fedsharc.client.kept_rows import forget_rows
from fedsharc.client.peers import describe_waiting, waiting_peers
from fedsharc.client.policy import Policy, read_policy
from fedsharc.client.site_models import SiteModels
from fedsharc.core.errors import InputError, RunError
from fedsharc.core.hardware import Hardware
from fedsharc.core.prometheus import Sample, serve_metrics
from fedsharc.core.version import __version__
from fedsharc.deployment.site_folder import SiteFolder
from fedsharc.deployment.supervision import run_as_child
from fedsharc.shared.envelope import Envelope

if TYPE_CHECKING:
    from fedsharc.client.real_site import RealSite

_CHECKED, _HARDWARE = "FEDSHARC_SITE_IS_CHECKED", "FEDSHARC_SITE_HARDWARE"  # what one process tells the next
_TICK, _CHECK_IN_SECONDS = 2, 60
_DELIVERED_SECONDS, _IDLE_SECONDS = 10, 900  # without a question, after which a run counts as over
_log = logging.getLogger("fedsharc.joining")


def join(path: Path, metrics: str = "") -> None:
    site = SiteFolder(path)
    if not os.environ.get(_CHECKED):
        from fedsharc.deployment.checks import local_checks

        forget_rows(path)
        if unanswered := _check_coordinator(site):
            _log.warning("%s Trying until it answers.", unanswered)
        if faults := [check.text for check in local_checks(site, with_device=False) if not check.passed]:
            raise InputError("\n".join(faults))
        _start_afresh()
    if _HARDWARE not in os.environ:
        _LeanHost().hardware(read_policy(path), uses_torch=True)
        _log.info("%s is ready for questions from %s.", site.config.name, site.invitation.address)
        _start_afresh()

    from fedsharc.client.app import build_client_app
    from fedsharc.deployment.flower.supernode import run_supernode

    duty = _Duty(site)
    if metrics:
        serve_metrics(metrics, duty.samples)
    Thread(target=duty.keep_in_touch, daemon=True).start()
    with suppress(SystemExit):
        run_supernode(build_client_app(duty.respond), site.invitation, site.key)
    _check_coordinator(site)  # to say why, if it ended because it was refused


class _LeanHost(Host):
    starts_afresh = True

    def __init__(self) -> None:
        self._loaded: Libraries | None = None

    def make_room(self, libraries: Libraries) -> None:
        if self._loaded not in (None, libraries):
            _start_afresh()  # the coordinator finds the question lost, and asks again
        self._loaded = libraries

    def hardware(self, policy: Policy, uses_torch: bool) -> Hardware:
        if not uses_torch:
            return super().hardware(policy, uses_torch)
        asked, known = (
            f"{policy.device} {policy.precision} {policy.threads}",
            json.loads(os.environ.get(_HARDWARE, "{}")),
        )
        if asked not in known:
            self.make_room("torch")
            os.environ[_HARDWARE] = json.dumps(known := {asked: super().hardware(policy, uses_torch).model_dump()})
        return Hardware(**known[asked])


class _Duty:
    def __init__(self, site: SiteFolder) -> None:
        self._site, self._answering, self._answers = site, Lock(), Counter[str]()
        self._real: RealSite | None = None
        self._over_at, self._waiting = float("inf"), dict[str, str]()
        self._is_in_touch: bool | None = None

    def respond(self, kind: Any, envelope: Envelope, _: object) -> Envelope:
        from fedsharc.client.real_site import RealSite

        with self._answering:
            site = self._site
            self._real = self._real or RealSite(site.config.name, site.files, site.path, site.key, _LeanHost())
            reply = self._real.respond(kind, envelope)
            self._answers[reply.fault or "answered"] += 1
            is_last = kind and kind.message_type == "query.deliver"
            self._over_at = time.monotonic() + (_DELIVERED_SECONDS if is_last else _IDLE_SECONDS)
            return reply

    def keep_in_touch(self) -> None:
        due, told = 0.0, None
        while True:
            with suppress(InputError, OSError):  # the operator may be editing a file, and `site check` names a fault
                if time.monotonic() >= due or told != self._site.news():
                    told, due = self._site.news(), time.monotonic() + _CHECK_IN_SECONDS
                    self._check_in()
            with self._answering:
                if time.monotonic() > self._over_at:
                    forget_rows(self._site.path)
                    _start_afresh()
            time.sleep(_TICK)

    def _check_in(self) -> None:
        try:
            waiting, is_in_touch = waiting_peers(self._site.path, self._site.check_in().peers), True
        except (httpx.HTTPError, ValueError):
            waiting, is_in_touch = self._waiting, False
        if self._is_in_touch not in (None, is_in_touch):
            _log.warning("The coordinator is %s.", "back" if is_in_touch else "lost")
        if waiting and waiting != self._waiting:
            _log.warning("%s", describe_waiting(waiting))
        self._waiting, self._is_in_touch = waiting, is_in_touch

    def samples(self) -> Iterator[Sample]:
        models, stage = SiteModels(self._site.path), self._real.stage if self._real else ""
        about = {
            "site": self._site.config.name,
            "version": __version__,
            "live_model": models.live or "",
            "stage": stage,
        }
        yield Sample("site_info", "Its release, its live model and the stage of its run.", 1, about)
        yield Sample("site_in_touch", "1 if the coordinator answered its last check-in.", bool(self._is_in_touch))
        yield Sample("site_waiting_peers", "Enrolled sites that it has not accepted.", len(self._waiting))
        waiting = sum(model.state == "waiting" for model in models.listing())
        yield Sample("site_waiting_models", "Delivered models that are not live.", waiting)
        for outcome in ("answered", "refused", "failed"):
            yield Sample(
                "site_questions_total", "Since the process began.", self._answers[outcome], {"outcome": outcome}
            )


def _start_afresh() -> NoReturn:
    os.execve(sys.executable, sys.orig_argv, os.environ | {_CHECKED: "1"})


def _check_coordinator(site: SiteFolder) -> str:
    """Raises RunError if it refuses this site. Returns why it cannot be reached, if it cannot."""
    from fedsharc.deployment.checks import remote_checks

    for check in remote_checks(site):
        if not check.passed and check.subject == "connection":
            return check.text
        if not check.passed:
            raise RunError(check.text)
    return ""


if __name__ == "__main__":
    run_as_child(join)
