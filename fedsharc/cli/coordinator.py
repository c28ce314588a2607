"""`fedsharc coordinator`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedsharc.cli import options
from fedsharc.cli.console import exit_status, output, progress_bars
from fedsharc.cli.score_table import print_closing_table
from fedsharc.core.errors import InputError

if TYPE_CHECKING:
    from fedsharc.deployment.coordinator_folder import CoordinatorFolder
    from fedsharc.deployment.overview import Overview

app = typer.Typer(no_args_is_help=True, help="Set up and lead a federation of real sites.")

Folder = Annotated[Path, typer.Option(help="The coordinator's folder.")]
_FOLDER = Path("coordinator")


def _open(folder: Path) -> "CoordinatorFolder":
    from fedsharc.deployment.coordinator_folder import CoordinatorFolder

    return CoordinatorFolder(folder)


@app.command()
def init(
    address: Annotated[str | None, typer.Argument(help="HOST or HOST:PORT, as the sites reach this machine.")] = None,
    renew: Annotated[bool, typer.Option("--renew", help="Keep the key and the sites; write a new invitation.")] = False,
    folder: Folder = _FOLDER,
) -> None:
    """Make the coordinator's key, its certificate and the invitation for sites."""
    from fedsharc.deployment.coordinator_folder import CoordinatorFolder

    with exit_status():
        if renew:
            (coordinator := _open(folder)).renew(address)
        elif address:
            coordinator = CoordinatorFolder.create(folder, address)
        else:
            raise InputError("ADDRESS: is needed. Give the name or address at which the sites reach this machine.")
        lines = [
            f"Fingerprint: {coordinator.fingerprint}",
            f"Send {coordinator.invitation_file} to each site, and tell it the fingerprint in another way.",
            f"Sites will connect to {coordinator.invitation.address}. "
            f"Next: {'restart' if renew else 'start'} `fedsharc coordinator serve`.",
        ]
    output.print("\n".join(lines), soft_wrap=True)


@app.command()
def enrol(
    request: Annotated[Path, typer.Argument(help="The site's request.toml.")],
    fingerprint: Annotated[str, typer.Option(help="The site's, as it told you in another way.")],
    folder: Folder = _FOLDER,
) -> None:
    """Let a site in. It holds at once."""
    with exit_status():
        output.print(f"Enrolled {_open(folder).enrol(request, fingerprint)}.")


@app.command()
def revoke(name: Annotated[str, typer.Argument(help="The site's name.")], folder: Folder = _FOLDER) -> None:
    """Shut a site out. It holds at once."""
    with exit_status():
        _open(folder).revoke(name)
    output.print(f"Revoked {name}.")


@app.command()
def serve(folder: Folder = _FOLDER, metrics: options.Metrics = "") -> None:
    """Take the sites' connections, until stopped."""
    from fedsharc.deployment.status import SERVE
    from fedsharc.deployment.supervision import SUPERLINK, run_until_stopped

    with exit_status():
        run_until_stopped(SUPERLINK, _open(folder).path, SERVE, metrics)


@app.command()
@options.with_settings("seed", "without", "deadline", "hold", "task", "keep_artefacts", *options.METHOD)
def train(
    context: typer.Context,
    folder: Folder = _FOLDER,
    out: options.Out = None,
    resume: options.Resume = False,
    config: options.Config = None,
    assignments: options.Assignments = None,
    **_: object,
) -> None:
    """Train a detector with the enrolled sites, write the report, and give each site the model."""
    with exit_status(), progress_bars() as progress:
        coordinator = _open(folder)
        from fedsharc.deployment import training
        from fedsharc.server.run_folder import REPORT, read_summary

        run = training.train(coordinator, options.given_settings(context), config, out, resume, progress)
    print_closing_table(read_summary(run), run / REPORT)


@app.command()
def deliver(
    run: Annotated[Path, typer.Argument(help="A finished run's folder.")],
    to: Annotated[
        list[str] | None, typer.Option(help="A site. May be repeated.", metavar="NAME", show_default="all")
    ] = None,
    folder: Folder = _FOLDER,
) -> None:
    """Give sites a finished model: one that was held back, or that a newcomer lacks."""
    with exit_status(), progress_bars() as progress:
        coordinator = _open(folder)
        from fedsharc.deployment import delivering

        delivering.deliver(coordinator, run, to or (), progress)


@app.command()
def status(
    folder: Folder = _FOLDER, as_json: Annotated[bool, typer.Option("--json", help="Print it as JSON.")] = False
) -> None:
    """Show the sites and the run's progress. The exit status is 1 if nothing is served."""
    from fedsharc.deployment.overview import overview_of

    with exit_status():
        now = overview_of(_open(folder))
    if as_json:
        typer.echo(now.model_dump_json(indent=1))
    else:
        _print_overview(now)
    raise typer.Exit(not now.served)


def _print_overview(now: "Overview") -> None:
    from fedsharc.deployment.status import describe_run

    serving = "being served" if now.served else "not being served. Start `fedsharc coordinator serve`"
    output.print(f"Fingerprint: {now.fingerprint}\n{now.address} is {serving}.", soft_wrap=True)
    output.print(f"The invitation is valid until {now.invitation_ends:%Y-%m-%d}.\n")
    for site in now.sites:
        since = f" since {site.offline_since.astimezone():%Y-%m-%d %H:%M}" if site.offline_since else ""
        model = {None: "not told", "": "none"}.get(site.live_model, site.live_model)
        lines = [f"{site.name}: {site.state}{since}", f"  fingerprint {site.fingerprint}"]
        lines += [f"  fedsharc {site.version}, live model {model}"] * bool(site.version)
        lines += [f"  has yet to accept {site.waiting_peers} of its peers"] * bool(site.waiting_peers)
        output.print("\n".join(lines), soft_wrap=True)
    output.print("No site is enrolled.\n" * (not now.sites) + f"\n{describe_run(now.run)}", soft_wrap=True)
