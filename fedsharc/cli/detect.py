"""`fedsharc detect`."""

import signal
import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import fedsharc
from fedsharc.cli.console import DASH, errors, exit_status, input_of, number_table, on_stop, print_capture, print_notes
from fedsharc.cli.options import Benign, HomeNets, Metrics
from fedsharc.core.errors import InputError
from fedsharc.core.logs import log_to_standard_error
from fedsharc.core.prometheus import serve_metrics

if TYPE_CHECKING:
    from fedsharc.detection.alerting import Alerting
    from fedsharc.detection.capture_traffic import CaptureTraffic
    from fedsharc.detection.detector import Detector
    from fedsharc.detection.device_traffic import DeviceTraffic
    from fedsharc.detection.findings import Findings
    from fedsharc.evaluation.scores import Scores
    from fedsharc.packets.capture import Capture


def detect(
    model: Annotated[Path, typer.Argument(help="A run's model folder.")],
    source: Annotated[
        Path,
        typer.Argument(
            metavar="INPUT", help="A table, a capture or a Zeek log; a folder of them; or - for standard input."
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
    benign: Benign = None,
    baseline: Annotated[
        Path | None,
        typer.Option(
            help="A file that keeps what is usual for each device across restarts.",
            show_default="for a live input, the --alerts file's name with .baseline",
            rich_help_panel="Alerts",
        ),
    ] = None,
    home_net: HomeNets = None,
    group_seconds: Annotated[
        float,
        typer.Option(
            help="Repeats within this time are one alert or incident.", min=0, max=1e9, rich_help_panel="Alerts"
        ),
    ] = 300,
    follow: Annotated[
        bool,
        typer.Option(
            "--follow", help="Keep reading a folder of rotating captures or Zeek logs.", rich_help_panel="Service"
        ),
    ] = False,
    metrics: Metrics = "",
) -> None:
    """Score traffic. With neither --out nor --alerts, print a table's predictions or a capture's alerts."""
    from fedsharc.detection import predictions, thresholds
    from fedsharc.detection.alerting import AlertOptions, alerting
    from fedsharc.detection.capture_traffic import CaptureTraffic
    from fedsharc.detection.device_traffic import DeviceTraffic
    from fedsharc.detection.log_files import open_log
    from fedsharc.detection.table_traffic import TableTraffic

    with exit_status(), ExitStack() as stack:
        detector, raised = fedsharc.load_model(model), None
        log_file = alerts if alerts and alerts != DASH and (alerts.is_file() or not alerts.exists()) else None
        arriving = _followed(source, home_net or (), log_file) if follow else input_of(source)
        traffic = predictions.open_traffic(detector, arriving, home_net or ())
        wants_alerts = benign or baseline or false_alarms is not None
        if not alerts and (wants_alerts or not (out or isinstance(traffic, TableTraffic))):
            if wants_alerts or thresholds.has_benign_class(detector):
                alerts = DASH
            else:
                traffic.notes.append("The model has no benign class and cannot alert, so these are its predictions.")
        ordinary = predictions.open_traffic(detector, benign) if benign else None
        _check_outputs(out, alerts, baseline, [*traffic.files, *(ordinary.files if ordinary else ())])
        if alerts:
            options = AlertOptions(ordinary, baseline, false_alarms, group_seconds)
            log = sys.stdout.buffer if alerts == DASH else stack.enter_context(open_log(alerts))
            raised = stack.enter_context(alerting(detector, traffic, options, log, log_file))
            errors.print(f"{raised.basis}.")
        if isinstance(traffic, CaptureTraffic | DeviceTraffic) and traffic.capture.is_live:
            _serve(model, traffic, raised, log_file, metrics)
        elif metrics:
            raise InputError("--metrics: is for a sensor that keeps running. Pipe a capture in, or add --follow.")
        rows = sys.stdout.buffer if out == DASH or not (out or alerts) else out
        found = predictions.detect(detector, traffic, rows, raised.alerts if raised else None)
    if isinstance(traffic, CaptureTraffic | DeviceTraffic):
        print_capture(traffic.capture)
    _print_findings(found, raised, traffic.notes)


def _check_outputs(out: Path | None, alerts: Path | None, baseline: Path | None, inputs: list[Path]) -> None:
    from fedsharc.data.writers import check_not_an_input

    given = {"--out": out, "--alerts": alerts, "--baseline": baseline}
    for (first, one), (second, other) in combinations(given.items(), 2):
        if one and other and one.resolve() == other.resolve():
            raise InputError(f"{first} and {second}: both would write to {one}. Give each a file of its own.")
    if out:
        check_not_an_input(out, inputs)
    if alerts and alerts.is_file():
        with alerts.open("rb") as file:
            if file.read(1) not in b"{":
                raise InputError(f"{alerts}: is not a log of JSON lines, and would be spoilt. Choose another --alerts.")


def _followed(folder: Path, home_nets: Sequence[str], log_file: Path | None) -> "Capture":
    from fedsharc.detection.log_files import beside
    from fedsharc.packets.following import FollowedFolder

    on_stop((followed := FollowedFolder(folder, home_nets, log_file and beside(log_file, "position"))).stop)
    return followed


def _serve(
    model: Path,
    traffic: "CaptureTraffic | DeviceTraffic",
    raised: "Alerting | None",
    log_file: Path | None,
    metrics: str,
) -> None:
    from fedsharc.detection.service import ModelWatch, samples_of

    def take_up(detector: "Detector") -> None:
        traffic.check_successor(detector)
        if raised:
            raised.use(detector)
        traffic.detector = detector

    def reopen(*_: object) -> None:
        if log_file:
            with suppress(OSError):
                log_file.open("ab").close()

    log_to_standard_error()
    print_notes(traffic.notes)
    traffic.notes.clear()
    traffic.chores.append(ModelWatch(model, traffic.detector, take_up).look)
    if hasattr(signal, "SIGHUP") and (log_file or not sys.stdout.isatty()):
        signal.signal(signal.SIGHUP, reopen)
    if metrics:
        serve_metrics(metrics, lambda: samples_of(traffic, raised))


def _print_findings(found: "Findings", raised: "Alerting | None", notes: list[str]) -> None:
    counts = ", ".join(f"{name} {rows:,}" for name, rows in found.predicted.most_common())
    if found.rows or not raised:
        errors.print(f"{found.rows:,} rows" + f": {counts}" * bool(counts))
    if raised:
        errors.print(raised.tally())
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
