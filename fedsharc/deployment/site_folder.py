"""A site's folder: its key, its request, whom it trusts, and where its rows are."""

from collections.abc import Sequence
from pathlib import Path

from fedsharc.client.ledger import Ledger
from fedsharc.client.peers import waiting_peers
from fedsharc.client.policy import DEFAULT_POLICY, POLICY, read_policy
from fedsharc.client.site_files import SiteFiles
from fedsharc.client.site_models import SiteModels
from fedsharc.core.atomic import FolderStore
from fedsharc.core.errors import InputError
from fedsharc.core.records import Names
from fedsharc.core.toml_files import read_record
from fedsharc.deployment import certificates, folders
from fedsharc.deployment.check_ins import Welcome, check_in
from fedsharc.deployment.enrolment import (
    INVITATION,
    REQUEST,
    EnrolmentFile,
    EnrolmentRequest,
    Invitation,
    SiteName,
    check_name,
)
from fedsharc.privacy import keys
from fedsharc.shared.settings import RowKind

CONFIG, _KEY = folders.SITE_CONFIG, "site.key"


class SiteConfig(EnrolmentFile):
    name: SiteName
    coordinator_fingerprint: str
    data: Names
    test: Names = ()
    layout: str = ""
    labels: str = ""
    rows: RowKind = "auto"
    home_net: Names = ()


class SiteFolder(folders.KeyedFolder):
    key_file = _KEY

    def __init__(self, path: Path) -> None:
        folders.require(path / CONFIG, "site")
        self.path, self.request_file, self.config = path, path / REQUEST, read_record(SiteConfig, path / CONFIG)
        self._enrolled: dict[str, str] = {}  # as of the last check-in

    @classmethod
    def create(
        cls,
        path: Path,
        name: str,
        invitation_file: Path,
        fingerprint: str,
        data: Sequence[Path],
        test: Sequence[Path] = (),
        layout: str = "",
        labels: Path | None = None,
        rows: RowKind = "auto",
        home_net: Sequence[str] = (),
    ) -> "SiteFolder":
        try:
            check_name(name)
        except ValueError as error:
            raise InputError(f"NAME: {error}.") from error
        invitation = _trusted(invitation_file, fingerprint)
        if absent := [file for file in (*data, *test, labels) if file and not file.exists()]:
            raise InputError(f"{absent[0]}: no such file or folder. Check the path.")
        config = SiteConfig(
            name=name,
            coordinator_fingerprint=keys.fingerprint(certificates.certified_key(invitation.authority)),
            data=tuple(str(file.absolute()) for file in data),
            test=tuple(str(file.absolute()) for file in test),
            layout=str(Path(layout).absolute()) if layout.endswith(".toml") else layout,
            labels=str(labels.absolute()) if labels else "",
            rows=rows,
            home_net=tuple(home_net),
        )
        with folders.changing(path):
            folders.make_private(path)
            key = keys.write_new_key(path / _KEY)
            EnrolmentRequest(name=name, public_key=keys.public_pem(key.public_key())).write(path / REQUEST)
            invitation.write(path / INVITATION)
            (path / POLICY).write_text(DEFAULT_POLICY, encoding="utf-8")
            config.write(path / CONFIG)
        return cls(path)

    @property
    def invitation(self) -> Invitation:
        """Checked against the fingerprint each time, so that renewing is no more than copying a file."""
        return _trusted(self.path / INVITATION, self.config.coordinator_fingerprint)

    @property
    def files(self) -> SiteFiles:
        """Paths in the file are relative to it."""
        config = self.config
        if not config.data:
            raise InputError(f"{self.path / CONFIG}: data: names no file. List this site's files or folders.")
        data, test = (tuple(str(self.path / name) for name in names) for names in (config.data, config.test))
        layout = str(self.path / config.layout) if config.layout.endswith(".toml") else config.layout
        labels = config.labels and str(self.path / config.labels)
        return SiteFiles(data=data, test=test, layout=layout, labels=labels, rows=config.rows, home_net=config.home_net)

    def news(self) -> tuple[str | None, int]:
        """What a check-in tells: the live model, and how many peers wait.

        Whether a model went live tells of the rows, so a site that guards them by privacy does not say.
        """
        policy = read_policy(self.path)
        tells = policy.tell_live_model and not policy.lifetime_budget and Ledger(FolderStore(self.path), "").is_blank
        return SiteModels(self.path).live or "" if tells else None, len(waiting_peers(self.path, self._enrolled))

    def check_in(self) -> Welcome:
        """Raises httpx.HTTPError, or ValueError for an answer that is no welcome."""
        welcome = check_in(self.invitation, self.key, *(told := self.news()))
        self._enrolled = dict(welcome.peers)
        return welcome if (news := self.news()) == told else check_in(self.invitation, self.key, *news)


def _trusted(file: Path, fingerprint: str) -> Invitation:
    invitation = read_record(Invitation, file)
    if not keys.same_fingerprint(fingerprint, certificates.certified_key(invitation.authority)):
        raise InputError(
            f"{file}: is not from the coordinator with the fingerprint {fingerprint}. Check it with them, where "
            "`fedsharc coordinator status` shows it. If it is right, the file was changed on its way."
        )
    return invitation
