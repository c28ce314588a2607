"""`fedsharc detect`."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated

import typer

import fedsharc
from fedsharc.cli.console import DASH, errors, exit_status, input_of, number_table, print_capture, print_notes
from fedsharc.core.atomic import writing
from fedsharc.core.errors import InputError

if TYPE_CHECKING:
    from fedsharc.detection.alerts import Alerts
    from fedsharc.detection.findings import Findings
    from fedsharc.evaluation.scores import Scores


def detect(
    model: Annotated[Path, typer.Argument(help="A run's model folder.")],
    source: Annotated[
        Path,
        typer.Argument(
            metavar="INPUT", help="A table, a folder or zip of them, a capture, or - for one on standard input."
        ),
    ],
    out: Annotated[
        Path | None, typer.Option(help="A .csv or .parquet file for the rows and their predictions, or - for CSV.")
    ] = None,
    alerts: Annotated[
        Path | None,
        typer.Option(help="A file to add JSON lines to, or - for standard output.", rich_help_panel="Alerts"),
    ] = None,
    false_alarms: Annotated[
        float | None,
        typer.Option(
            help="The share of benign rows that may raise one.", show_default="0.01", rich_help_panel="Alerts"
        ),
    ] = None,
    benign: Annotated[
        Path | None, typer.Option(help="Benign traffic of your own, to set the threshold on.", rich_help_panel="Alerts")
    ] = None,
    group_seconds: Annotated[
        float, typer.Option(help="Repeats within this time become one.", min=0, max=1e9, rich_help_panel="Alerts")
    ] = 300,
) -> None:
    """Score traffic. With neither --out nor --alerts, print a table's predictions or a capture's alerts."""
    from fedsharc.detection import predictions, thresholds
    from fedsharc.detection.alerts import Alerts
    from fedsharc.detection.capture_traffic import CaptureTraffic
    from fedsharc.detection.predictions import open_traffic

    with exit_status(), ExitStack() as stack:
        detector, raised = fedsharc.load_model(model), None
        traffic, sets_threshold = open_traffic(detector, input_of(source)), benign or false_alarms is not None
        if not alerts and (sets_threshold or (not out and isinstance(traffic, CaptureTraffic))):
            if sets_threshold or thresholds.has_benign_class(detector):
                alerts = DASH
            else:
                traffic.notes.append("The model has no benign class and cannot alert, so these are its predictions.")
        ordinary = open_traffic(detector, benign) if benign else None
        _check_outputs(out, alerts, [*traffic.files, *(ordinary.files if ordinary else ())])
        if alerts:
            rate = thresholds.FALSE_ALARMS if false_alarms is None else false_alarms
            normal = (
                thresholds.own_baseline(detector, ordinary, rate)
                if ordinary
                else thresholds.stored_baseline(detector, false_alarms)
            )
            errors.print(f"{normal.basis}.")
            raised = stack.enter_context(Alerts(detector, normal, group_seconds, stack.enter_context(_log(alerts))))
        rows = sys.stdout.buffer if out == DASH or not (out or alerts) else out
        found = predictions.detect(detector, traffic, rows, raised)
    if isinstance(traffic, CaptureTraffic):
        print_capture(traffic.capture)
    _print_findings(found, raised, traffic.notes)


def _check_outputs(out: Path | None, alerts: Path | None, inputs: list[Path]) -> None:
    from fedsharc.data.writers import check_not_an_input

    if out and alerts and out.resolve() == alerts.resolve():
        raise InputError(f"--out and --alerts: both would write to {out}. Give each a file of its own.")
    if out:
        check_not_an_input(out, inputs)
    if alerts and alerts.is_file():
        with alerts.open("rb") as file:
            if file.read(1) not in b"{":
                raise InputError(f"{alerts}: is not a log of JSON lines, and would be spoilt. Choose another --alerts.")


@contextmanager
def _log(path: Path) -> Iterator[IO[bytes]]:
    if path == DASH:
        yield sys.stdout.buffer
        return
    with writing(path, "Choose another --alerts."):
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            yield file


def _print_findings(found: "Findings", raised: "Alerts | None", notes: list[str]) -> None:
    counts = ", ".join(f"{name} {rows:,}" for name, rows in found.predicted.most_common())
    errors.print(f"{found.rows:,} rows" + f": {counts}" * bool(counts))
    if raised:
        errors.print(
            f"Alerts: {raised.lines['alert']:,}, for {raised.rows['alert']:,} rows. "
            f"Drift notices: {raised.lines['anomaly']:,}, for {raised.rows['anomaly']:,} rows."
        )
        if unread := raised.clock.unread:
            errors.print(
                f"Note: {unread:,} rows have no time in ISO 8601 with a zone, and took an earlier row's, or now."
            )
    if scores := found.scores:
        _print_scores(scores)
    print_notes((*notes, *found.notes()), found.left_out)


def _print_scores(scores: "Scores") -> None:
    table = number_table("Class", "Rows", "Precision", "Recall", "F1", pad_edge=False)
    for name, own in scores.per_class.items():
        table.add_row(name, f"{own.rows:,}", *(f"{value:.3f}" for value in (own.precision, own.recall, own.f1)))
    errors.print(table)
    benign = (
        "" if scores.false_alarm_rate is None else f", benign rows predicted as an attack {scores.false_alarm_rate:.1%}"
    )
    errors.print(f"Macro-F1 {scores.macro_f1:.4f}, accuracy {scores.accuracy:.4f}{benign}")
