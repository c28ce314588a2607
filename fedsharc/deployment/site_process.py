"""The process that `site run` keeps running: Flower's SuperNode, with the installed ClientApp inside it."""

import logging
from contextlib import suppress
from pathlib import Path

from fedsharc.core.errors import InputError, RunError
from fedsharc.deployment.checks import local_checks, remote_checks
from fedsharc.deployment.site_folder import SiteFolder
from fedsharc.deployment.supervision import run_as_child

_log = logging.getLogger("fedsharc.joining")


def join(path: Path) -> None:
    site = SiteFolder(path)
    if unanswered := _check_coordinator(site):
        _log.warning("%s Trying until it answers.", unanswered)
    if faults := [check.text for check in local_checks(site) if not check.passed]:
        raise InputError("\n".join(faults))

    # Imported late, so that a site that is refused hears of it without waiting for PyTorch.
    from fedsharc.client.app import build_client_app
    from fedsharc.client.real_site import RealSite
    from fedsharc.deployment.flower.supernode import run_supernode

    app = build_client_app(RealSite(site.config.name, site.files, path, site.key).respond)
    _log.info("%s is ready for questions from %s.", site.config.name, site.invitation.address)
    with suppress(SystemExit):
        run_supernode(app, site.invitation, site.key)
    _check_coordinator(site)  # to say why, if it ended because it was refused


def _check_coordinator(site: SiteFolder) -> str:
    """Raises RunError if it refuses this site. Returns why it cannot be reached, if it cannot."""
    for check in remote_checks(site):
        if not check.passed and check.subject == "connection":
            return check.text
        if not check.passed:
            raise RunError(check.text)
    return ""


if __name__ == "__main__":
    run_as_child(join)
