"""The Flower ServerApp: it runs the pipeline over a Grid and writes the run folder."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event

from flwr.app import ConfigRecord, Context, Message, RecordDict
from flwr.serverapp import Grid, ServerApp

from fedsharc.core.atomic import FolderStore
from fedsharc.core.errors import RunError
from fedsharc.core.hardware import limit_threads
from fedsharc.core.progress import OnRound, Progress
from fedsharc.models.folder import Bundle
from fedsharc.server.delivery import deliver
from fedsharc.server.federation.cohort import EnrolledNodes, RealSites
from fedsharc.server.federation.federation import Federation
from fedsharc.server.own_parts import code_at_sites
from fedsharc.server.pipeline import run_pipeline
from fedsharc.server.run_folder import open_run_folder, resume_advice, write_mixtures, write_run
from fedsharc.server.stages.state import Train
from fedsharc.server.training.trainer import TRAINERS
from fedsharc.shared.envelope import Envelope
from fedsharc.shared.results import Origin, Summary
from fedsharc.shared.run_config import run_config_of
from fedsharc.shared.settings import Settings

_POLL_SECONDS = 0.02
_TTL = 30 * 24 * 3600.0  # Flower's own 12 hours would cut across a longer deadline
_UNAVAILABLE = (3, 4, 5)  # Flower's error codes for a message, a reply and a node that are gone


@dataclass(frozen=True)
class Job:
    settings: Settings
    origin: Origin | None  # None for real sites, which are asked about their rows
    out: Path
    progress: Progress = field(default_factory=Progress)
    resume: bool = False
    rows: str = ""  # a fingerprint of a simulation's rows, which must be the same on resuming
    roster: EnrolledNodes | None = None  # of a deployment
    add_files: Callable[[Path], None] = lambda out: None  # for what only a simulation knows
    complete: Callable[[Summary, Bundle, str], Summary] = lambda summary, bundle, run: summary  # likewise
    on_round: OnRound | None = None
    train: Train | None = None  # for a pooled run, which has the rows at hand
    cache: FolderStore | None = None
    is_resumable: bool = True  # a study starts its unfinished runs afresh
    cancelled: Event = field(default_factory=Event)  # for engines that run the ServerApp in a thread


def build_server_app(open_job: Callable[[Context], Job]) -> ServerApp:
    app = ServerApp()

    @app.main()
    def main(grid: Grid, context: Context) -> None:
        job = open_job(context)
        settings, progress = job.settings, job.progress
        advice = resume_advice(job.out) if job.is_resumable else ""
        with (
            open_run_folder(job.out, settings, job.rows, job.resume, advice) as checkpoint,
            limit_threads(settings.threads, settings.is_network),
        ):
            real = real_sites(job.roster, settings, checkpoint.run) if job.roster else None
            transport = GridTransport(grid, settings.sites, job.cancelled)
            federation = Federation(transport, progress, job.cache, checkpoint, real, settings.masking)
            federation.on_round = job.on_round
            summary, bundle, mixtures = run_pipeline(federation, settings, job.origin, job.train)
            summary = job.complete(summary, bundle, checkpoint.run)
            progress.begin("report", 0)
            job.add_files(job.out)
            write_mixtures(job.out, mixtures)
            write_run(job.out, settings, summary, bundle, checkpoint.run)
            progress.end()
            if real and settings.hold:
                progress.note(f"No site has the model yet. Send it with `fedsharc coordinator deliver {job.out}`.")
            elif real:
                deliver(federation, bundle, settings, progress)

    return app


def build_delivery_app(bundle: Bundle, real: RealSites, progress: Progress) -> ServerApp:
    app = ServerApp()

    @app.main()
    def main(grid: Grid, _: Context) -> None:
        federation = Federation(GridTransport(grid, len(real.wanted()), Event()), progress, real=real)
        federation.take_enrolled()
        deliver(federation, bundle, real.settings, progress)

    return app


def real_sites(roster: EnrolledNodes, settings: Settings, run: str) -> RealSites:
    return RealSites(
        roster,
        settings,
        run_config_of(settings, run).replace(code=code_at_sites(settings)),
        TRAINERS[settings.spec.kind].consents(settings),
    )


@dataclass
class GridTransport:
    grid: Grid
    sites: int
    cancelled: Event
    _sent: dict[int, str] = field(default_factory=dict)  # node -> the message that it has yet to answer

    def simulated_nodes(self) -> list[int]:
        """Flower's runtimes register the nodes while the ServerApp is starting."""
        for _ in range(round(30 / _POLL_SECONDS)):
            if len(nodes := self.online()) == self.sites:
                return nodes
            self._pause()
        raise RunError(f"Flower has {len(nodes)} nodes for {self.sites} sites. Make num-supernodes equal to sites.")

    def online(self) -> list[int]:
        return list(self.grid.get_node_ids())

    def send(self, message_type: str, envelope: Envelope, nodes: Sequence[int], reply_bytes: int) -> None:
        content = RecordDict({start: ConfigRecord({start: piece}) for start, piece in envelope.to_pieces().items()})
        # The group is free text to Flower. A deployment's SuperLink refuses a reply that is much larger than it says.
        messages = [Message(content, node, message_type, group_id=str(reply_bytes), ttl=_TTL) for node in nodes]
        self._sent |= zip(nodes, self.grid.push_messages(messages), strict=True)

    def receive(self, nodes: Collection[int]) -> list[tuple[int, Envelope]]:
        # By message, because a reply that Flower writes for a failed node does not come from that node.
        waiting = {self._sent[node]: node for node in nodes}
        replies = list(self.grid.pull_messages(list(waiting))) if waiting else []
        if not replies or self.cancelled.is_set():
            self._pause()
        return [(waiting[reply.metadata.reply_to_message_id], _open(reply)) for reply in replies]

    def _pause(self) -> None:
        if self.cancelled.wait(_POLL_SECONDS):
            raise RunError("The run was stopped.")


def _open(reply: Message) -> Envelope:
    if reply.has_error():
        if reply.error.code in _UNAVAILABLE:
            return Envelope(fault="lost")
        return Envelope(fault="failed", reason=reply.error.reason or f"Flower error {reply.error.code}")
    try:
        return Envelope.from_pieces({start: record.get(start) for start, record in reply.content.items()})
    except ValueError:
        return Envelope(fault="failed", reason="its reply is damaged")
