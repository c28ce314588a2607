"""`fedsharc site`."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.text import Text

from fedsharc.cli.console import exit_status, output
from fedsharc.cli.options import HomeNets
from fedsharc.core.errors import InputError
from fedsharc.shared.settings import RowKind, Settings

if TYPE_CHECKING:
    from fedsharc.client.site_models import SiteModels

app = typer.Typer(no_args_is_help=True, help="Set up and run one real site.")

Folder = Annotated[Path, typer.Option(help="The site's folder.")]
_FOLDER = Path("site")


@app.command()
def init(
    name: Annotated[str, typer.Argument(help="What the coordinator and the report call this site.")],
    data: Annotated[list[Path], typer.Argument(help="Its tables or captures, or folders of them.")],
    invitation: Annotated[Path, typer.Option(help="The coordinator's invitation.toml.")],
    fingerprint: Annotated[str, typer.Option(help="The coordinator's, as it told you in another way.")],
    test: Annotated[list[Path] | None, typer.Option(help="Test rows. May be repeated.", show_default="20%")] = None,
    layout: Annotated[str | None, typer.Option(help="A TOML file that describes the table.", metavar="FILE")] = None,
    labels: Annotated[
        Path | None, typer.Option(help=Settings.model_fields["labels"].description, metavar="FILE")
    ] = None,
    rows: Annotated[RowKind, typer.Option(help=Settings.model_fields["rows"].description)] = "auto",
    home_net: HomeNets = None,
    folder: Folder = _FOLDER,
) -> None:
    """Make the site's key, its policy and the request for the coordinator."""
    from fedsharc.client.policy import POLICY
    from fedsharc.deployment.site_folder import SiteFolder

    with exit_status():
        site = SiteFolder.create(
            folder, name, invitation, fingerprint, data, test or (), layout or "", labels, rows, home_net or ()
        )
        lines = [
            f"Fingerprint: {site.fingerprint}",
            f"Send {site.request_file} to the coordinator, and tell it the fingerprint in another way.",
            f"Read {folder / POLICY}. Once enrolled: `fedsharc site check`, then `fedsharc site run`.",
        ]
    output.print("\n".join(lines), soft_wrap=True)


@app.command()
def check(folder: Folder = _FOLDER) -> None:
    """Test all that this site needs, and say how to fix what fails."""
    from fedsharc.deployment.checks import local_checks, remote_checks
    from fedsharc.deployment.site_folder import SiteFolder

    with exit_status():
        local = list(local_checks(site := SiteFolder(folder)))
        can_knock = all(found.passed for found in local if found.subject in ("key", "invitation"))
        remote = list(remote_checks(site)) if can_knock else []
    for found in (*local, *remote):
        verdict = ("ok      ", "green") if found.passed else ("FAILED  ", "red")
        output.print(Text.assemble(verdict, f"{found.subject:13}{found.text}"), soft_wrap=True)
    for checks, status in ((local, 2), (remote, 1)):
        if not all(found.passed for found in checks):
            raise typer.Exit(status)


@app.command()
def models(folder: Folder = _FOLDER) -> None:
    """List the models that this site was given: which is live, and why the others wait."""
    from fedsharc.models.folder import read_bundle, read_provenance

    with exit_status():
        listing = list((stored := _models(folder)).listing())
        for model in reversed(listing):
            date = (read_provenance(stored.path(model.name)).date or "")[:16].replace("T", " ")
            state = f"{model.state:9}", {"live": "green", "waiting": "yellow"}.get(model.state, "")
            output.print(Text.assemble(state, model.name, f"  run of {date} UTC" * bool(date)), soft_wrap=True)
            try:
                bundle = read_bundle(stored.path(model.name))
                about = f"{bundle.model.kind}, {bundle.task} task, {len(bundle.model.classes)} classes."
            except InputError as error:
                about = str(error)
            output.print(f"{'':9}{about} {model.reason}".rstrip(), soft_wrap=True)
        if not listing:
            output.print("No model has been delivered yet.")


@app.command()
def promote(
    name: Annotated[
        str, typer.Argument(help="A model's name, or its start.", show_default="the newest that waits")
    ] = "",
    folder: Folder = _FOLDER,
) -> None:
    """Make a model live, whatever its scores."""
    with exit_status():
        _print_live(_models(folder).promote(name))


@app.command()
def rollback(folder: Folder = _FOLDER) -> None:
    """Go back to the model that was live before this one."""
    with exit_status():
        _print_live(_models(folder).roll_back())


def _models(folder: Path) -> "SiteModels":
    from fedsharc.client.site_models import SiteModels
    from fedsharc.deployment.site_folder import SiteFolder

    return SiteModels(SiteFolder(folder).path)


def _print_live(name: str) -> None:
    output.print(f"{name} is live. A `detect` that is running keeps its model until you restart it.", soft_wrap=True)


@app.command()
def run(folder: Folder = _FOLDER) -> None:
    """Answer the coordinator's questions, until stopped."""
    from fedsharc.deployment.site_folder import SiteFolder
    from fedsharc.deployment.supervision import SUPERNODE, run_until_stopped

    with exit_status(), suppress(KeyboardInterrupt):
        run_until_stopped(SUPERNODE, SiteFolder(folder).path, "site run")
