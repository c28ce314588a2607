"""`fedsharc coordinator`."""

import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.table import Table

from fedsharc.cli import options
from fedsharc.cli.console import exit_status, output, progress_bars
from fedsharc.cli.score_table import print_closing_table
from fedsharc.core.errors import InputError

if TYPE_CHECKING:
    from fedsharc.deployment.coordinator_folder import CoordinatorFolder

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
def serve(folder: Folder = _FOLDER) -> None:
    """Take the sites' connections, until stopped."""
    from fedsharc.deployment.status import SERVE
    from fedsharc.deployment.supervision import SUPERLINK, run_until_stopped

    with exit_status(), suppress(KeyboardInterrupt):
        run_until_stopped(SUPERLINK, _open(folder).path, SERVE)


@app.command()
@options.with_settings("seed", "without", "deadline", "task", "keep_artefacts", *options.METHOD)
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
def status(folder: Folder = _FOLDER) -> None:
    """Show the sites and the run's progress."""
    from fedsharc.deployment.flower.grid import last_heard
    from fedsharc.deployment.status import describe_run
    from fedsharc.privacy import keys

    with exit_status():
        coordinator = _open(folder)
        sites, heard, invitation = coordinator.sites(), last_heard(folder), coordinator.invitation
        output.print(f"Fingerprint: {coordinator.fingerprint}")
    serving = "not being served. Start `fedsharc coordinator serve`" if heard is None else "being served"
    output.print(f"{invitation.address} is {serving}.", soft_wrap=True)
    output.print(f"The invitation is valid until {invitation.authority.not_valid_after_utc:%Y-%m-%d}.\n")
    table = Table("Site", "State", "Fingerprint", box=None, pad_edge=False)
    for name, key in sites.items():
        table.add_row(name, "unknown" if heard is None else _state(heard.get(name, 0)), keys.fingerprint(key))
    output.print(table if sites else "No site is enrolled.")
    output.print(f"\n{describe_run(folder)}", soft_wrap=True)


def _state(last_online: float | None) -> str:
    if last_online is None:
        return "online"
    return f"offline since {time.strftime('%Y-%m-%d %H:%M', time.localtime(last_online))}" if last_online else "offline"
