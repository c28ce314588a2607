"""What must hold for a site to take part, each with its remedy."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime

import httpx
import numpy as np

from fedsharc.client.ledger import Ledger
from fedsharc.client.own_rows import OwnRows
from fedsharc.client.peers import describe_waiting, read_pins, waiting_peers
from fedsharc.client.policy import Policy, read_policy
from fedsharc.core.atomic import FolderStore
from fedsharc.core.errors import InputError
from fedsharc.core.hardware import choose_hardware, needing_openmp
from fedsharc.core.own_code import offer
from fedsharc.core.version import __version__, clash
from fedsharc.data.options import DataOptions
from fedsharc.data.parts import NO_PART, check_training_rows
from fedsharc.data.train_test import check_labels
from fedsharc.deployment.flower.fleet import MAX_SECONDS_AHEAD, MAX_SECONDS_BEHIND, knock
from fedsharc.deployment.site_folder import CONFIG, SiteFolder
from fedsharc.shared.inputs import NO_PRIVATE_FORM, are_captures
from fedsharc.shared.results import INJECTED

_RENEW = "Have the coordinator run `fedsharc coordinator init --renew`, and copy its new invitation.toml here."
_NOTICE = timedelta(days=90)


@dataclass(frozen=True)
class Check:
    subject: str
    passed: bool
    text: str  # what was found, and the remedy if it failed
    warns: bool = False


def local_checks(site: SiteFolder, with_device: bool = True) -> Iterator[Check]:
    yield _attempt("key", lambda: f"{site.config.name} has the fingerprint {site.fingerprint}.")
    yield _attempt("invitation", lambda: _describe_invitation(site))
    yield (found := _attempt("policy", lambda: f"Refuses {', '.join(read_policy(site.path).refuse) or 'nothing'}."))
    policy = read_policy(site.path) if found.passed else Policy()
    yield _attempt("code", lambda: _describe_code(site, policy))
    yield _attempt("peers", lambda: _describe_peers(site))
    yield _attempt("privacy", lambda: _describe_ledger(site, policy))
    if with_device:
        yield _attempt("device", lambda: f"{choose_hardware(policy.device, policy.precision, policy.threads)}.")
    yield _attempt("libraries", _describe_libraries)
    try:
        rows = OwnRows.read(site.files, DataOptions(), policy.fewest_rows, is_lenient=True)
        # A site with a cap may not fail a run over its rows, so it must not start with labels that a run would drop.
        check_labels(rows.dataset, DataOptions(), must_be_listed=bool(policy.lifetime_budget))
        check_training_rows(rows.dataset, rows.parts)
    except InputError as error:
        yield Check("data", False, f"{error} The files and the layout are named in {site.path / CONFIG}.")
        return
    held = np.bincount(rows.classes[rows.parts != NO_PART], minlength=len(rows.class_names))
    counts = ", ".join(f"{name} {count:,}" for name, count in zip(rows.class_names, held, strict=True) if count)
    left_out = "".join(f" Left out: {reason} ({lines:,})." for reason, lines in rows.lines_left_out.items())
    if added := ", ".join(rows.dataset.added_labels):
        left_out += f" Only the binary task can use the labels that the layout lacks: {added}."
    if (
        rows.dataset.layout.is_of_devices
        and policy.lifetime_budget
        and not are_captures(site.files.data, DataOptions(**dict(site.files)))
    ):
        yield Check("data", False, f"The policy demands privacy, but {NO_PRIVATE_FORM}, or set `most_epsilon` to inf.")
        return
    left_out += f" {INJECTED}" * rows.dataset.injected
    yield Check("data", True, f"{held.sum():,} {'synthetic ' * rows.dataset.synthetic}rows: {counts}.{left_out}")
    yield Check("layout", True, f"{rows.dataset.layout.name}, with {len(rows.dataset.columns)} usable columns.")


def remote_checks(site: SiteFolder) -> Iterator[Check]:
    """Each needs the ones before it, so they end at the first that fails."""
    address = site.invitation.address
    try:
        response = knock(site.invitation, site.key)
    except httpx.TransportError as error:
        if "CERTIFICATE_VERIFY_FAILED" not in str(error):
            remedy = "Check that `fedsharc coordinator serve` runs there, and that no firewall blocks the port."
            yield Check("connection", False, f"{address} does not answer ({error or 'timed out'}). {remedy}")
        elif "expired" in str(error):
            yield Check("certificate", False, f"That of {address} has expired by this clock. Set the clock. {_RENEW}")
        else:
            remedy = "Check the address, and get the coordinator's current invitation.toml."
            yield Check("certificate", False, f"{address} is not the coordinator of this site's invitation. {remedy}")
        return
    yield Check("connection", True, f"{address} answers.")
    yield Check("certificate", True, "It is the coordinator of the invitation.")
    # The header is in whole seconds, and uvicorn renews it once a second.
    ahead = (datetime.now(UTC) - parsedate_to_datetime(response.headers["date"])).total_seconds() - 1
    is_refused = response.status_code == httpx.codes.UNAUTHORIZED
    yield (clock := judge_clock(ahead, is_refused))
    if not clock.passed:
        return
    if is_refused:
        remedy = f"Send it {site.request_file}, for `fedsharc coordinator enrol`."
        yield Check(
            "enrolment", False, f"The coordinator has not enrolled this site's key, or has revoked it. {remedy}"
        )
        return
    yield Check("enrolment", True, "The coordinator knows this site's key.")
    try:
        welcome = site.check_in()
    except InputError:
        return  # a local check has named the file
    except (httpx.HTTPStatusError, ValueError):
        yield Check("version", False, f"{clash('This site', 'an earlier one', None)}.")
        return
    except httpx.TransportError as error:
        yield Check("connection", False, f"{address} stopped answering ({error or 'timed out'}). Try again.")
        return
    if reason := clash("This site", welcome.version, welcome.protocol):
        yield Check("version", False, f"{reason}.")
        return
    yield Check(
        "version", True, f"This site runs {__version__} and the coordinator {welcome.version}, with one protocol."
    )
    if waiting := waiting_peers(site.path, welcome.peers):
        yield Check("newcomers", True, describe_waiting(waiting), warns=True)


def judge_clock(ahead: float, is_refused: bool) -> Check:
    """Flower refuses a signature from the future or the distant past just as it does an unknown key."""
    if is_refused and not 1 - MAX_SECONDS_BEHIND < ahead < MAX_SECONDS_AHEAD - 1:
        off = f"{abs(ahead):.0f} s {'ahead of' if ahead > 0 else 'behind'}"
        return Check("clock", False, f"This clock is {off} the coordinator's. Run on both: timedatectl set-ntp true")
    return Check("clock", True, f"Within {abs(ahead) + 1:.0f} s of the coordinator's.")


def _describe_invitation(site: SiteFolder) -> str:
    end, pinned = site.invitation.authority.not_valid_after_utc, site.config.coordinator_fingerprint
    if (left := end - datetime.now(UTC)) < timedelta(0):
        raise InputError(f"Its certificate ended on {end:%Y-%m-%d}. {_RENEW}")
    return f"From the coordinator {pinned}, valid until {end:%Y-%m-%d}." + f" {_RENEW}" * (left < _NOTICE)


def _describe_libraries() -> str:
    with needing_openmp("LightGBM"):
        import lightgbm
    return f"LightGBM {lightgbm.__version__} loads."


def _describe_code(site: SiteFolder, policy: Policy) -> str:
    listed = ", ".join(offer(site.path / file).replace("#", " with the SHA-256 ") for file in policy.code)
    return f"Runs {listed}." if listed else "Runs none but fedsharc's."


def _describe_peers(site: SiteFolder) -> str:
    if (pins := read_pins(site.path)) is None:
        return "None is pinned. Those of the first masked run will be, unless you accept some with `site peers` before."
    return f"Pinned: {', '.join(f'{name} {pin}' for name, pin in pins.items()) or 'none'}."


def _describe_ledger(site: SiteFolder, policy: Policy) -> str:
    spent, alone = (Ledger(FolderStore(site.path), run="").spent(policy.delta, trusting) for trusting in (True, False))
    cap = f" of at most {policy.most_epsilon:g}" if policy.lifetime_budget else ". Runs without privacy are allowed"
    return (
        f"Private runs have spent an epsilon of {spent:.3g}{cap}."
        + f" Without trust in the peers with which it shared noise, that is {alone:.3g}." * (alone > spent)
    )


def _attempt(subject: str, describe: Callable[[], str]) -> Check:
    try:
        return Check(subject, True, describe())
    except InputError as error:
        return Check(subject, False, str(error))
