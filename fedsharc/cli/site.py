"""`fedsharc site`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from pydantic import ValidationError
from rich.text import Text

from fedsharc.cli.console import exit_status, output
from fedsharc.cli.options import HomeNets, Metrics
from fedsharc.core.errors import InputError, RunError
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
        verdict = ("warning ", "yellow") if found.warns else verdict
        output.print(Text.assemble(verdict, f"{found.subject:13}{found.text}"), soft_wrap=True)
    for checks, status in ((local, 2), (remote, 1)):
        if not all(found.passed for found in checks):
            raise typer.Exit(status)


@app.command()
def peers(
    accept: Annotated[
        list[str] | None,
        typer.Option(help="A peer's, as it told you in another way. May be repeated.", metavar="FINGERPRINT"),
    ] = None,
    folder: Folder = _FOLDER,
) -> None:
    """List the other sites, and accept those that wait."""
    import httpx

    from fedsharc.client.peers import accept_peer, read_pins, unpinned
    from fedsharc.deployment.site_folder import SiteFolder

    with exit_status():
        try:
            enrolled = (site := SiteFolder(folder)).check_in().peers
            for fingerprint in accept or ():
                output.print(f"Accepted {accept_peer(folder, enrolled, fingerprint)}.")
            site.check_in()
        except (httpx.HTTPError, ValidationError) as error:
            raise RunError("The coordinator does not say who is enrolled. `fedsharc site check` says why.") from error
        waiting = unpinned(pins := read_pins(folder) or {}, enrolled)
    for name, fingerprint in sorted((pins | enrolled).items()):
        state = ("new key  " if name in pins else "waiting  ", "yellow") if name in waiting else ("accepted ", "green")
        gone = "  is no longer enrolled" * (name not in enrolled)
        output.print(Text.assemble(state, f"{fingerprint}  {name}{gone}"), soft_wrap=True)
    if waiting:
        output.print("Ask each that waits for its fingerprint, not through the coordinator, and give that to --accept.")
    elif not pins:
        output.print("No other site is enrolled.")


@app.command()
def mark(
    incident: Annotated[str, typer.Argument(help="Its `fedsharc.incident` in the log.")],
    verdict: Annotated[
        Literal["false", "true", "none"], typer.Argument(help="Whether it was an attack. none takes a mark back.")
    ],
    alerts: Annotated[Path, typer.Option(help="The --alerts file of the sensor that raised it.")],
    label: Annotated[
        str, typer.Option("--as", help="Which attack it was.", metavar="CLASS", show_default="as in the log")
    ] = "",
    folder: Folder = _FOLDER,
) -> None:
    """Mark an incident false or true. This site trains on its rows from the next run on."""
    from fedsharc.data.marks import judged, store_mark
    from fedsharc.data.options import DataOptions
    from fedsharc.deployment.site_folder import SiteFolder
    from fedsharc.detection.sensor.evidence import find_evidence
    from fedsharc.shared.inputs import check_takes_marks

    with exit_status():
        marked = judged(find_evidence(alerts, incident), verdict, label)
        check_takes_marks(DataOptions(**dict(SiteFolder(folder).files)))
        store_mark(folder, marked)
    use = f"count as {marked.label}" if marked.rows else "are not used"
    output.print(f"From the next run on, the rows of {incident} {use}.")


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
    output.print(f"{name} is live. A `detect` that is running on the link takes it up.", soft_wrap=True)


@app.command()
def run(folder: Folder = _FOLDER, metrics: Metrics = "") -> None:
    """Answer the coordinator's questions, until stopped."""
    from fedsharc.deployment import folders
    from fedsharc.deployment.supervision import SUPERNODE, run_until_stopped

    with exit_status():
        folders.require(folder / folders.SITE_CONFIG, "site")
        run_until_stopped(SUPERNODE, folder, "site run", metrics)
