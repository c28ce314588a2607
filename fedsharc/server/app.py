"""The Flower ServerApp: it runs the pipeline over a Grid and writes the run folder."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event

from flwr.app import Array, ArrayRecord, ConfigRecord, Context, Message, RecordDict
from flwr.serverapp import Grid, ServerApp

from fedsharc.server.federation import Federation, Parcel
from fedsharc.server.pipeline import run_pipeline
from fedsharc.server.reuse import TotalsCache
from fedsharc.server.run_folder import claim_run_folder, write_run
from fedsharc.shared.errors import RunError
from fedsharc.shared.hardware import limit_threads
from fedsharc.shared.progress import Progress
from fedsharc.shared.results import Origin
from fedsharc.shared.settings import Settings

_POLL_SECONDS = 0.02


@dataclass(frozen=True)
class Job:
    settings: Settings
    origin: Origin
    out: Path
    progress: Progress = field(default_factory=Progress)
    add_files: Callable[[Path], None] = lambda out: None  # for what only a simulation knows
    cache: TotalsCache | None = None
    cancelled: Event = field(default_factory=Event)  # for engines that run the ServerApp in a thread


def build_server_app(open_job: Callable[[Context], Job]) -> ServerApp:
    app = ServerApp()

    @app.main()
    def main(grid: Grid, context: Context) -> None:
        job = open_job(context)
        with claim_run_folder(job.out, job.settings), limit_threads(job.settings.threads):
            federation = Federation(GridLink(grid, job.settings.sites, job.cancelled), job.progress, job.cache)
            summary, bundle = run_pipeline(federation, job.settings, job.origin)
            job.progress.begin("report", 0)
            job.add_files(job.out)
            write_run(job.out, job.settings, summary, bundle)
            job.progress.end()

    return app


@dataclass(frozen=True)
class GridLink:
    grid: Grid
    sites: int
    cancelled: Event

    def nodes(self) -> list[int]:
        """Flower's runtimes register the nodes while the ServerApp is starting."""
        for _ in range(round(30 / _POLL_SECONDS)):
            if len(nodes := list(self.grid.get_node_ids())) == self.sites:
                return nodes
            self._pause()
        raise RunError(f"Flower has {len(nodes)} nodes for {self.sites} sites. Make num-supernodes equal to sites.")

    def exchange(self, message_type: str, parcel: Parcel, nodes: Sequence[int]) -> Iterator[tuple[int, Parcel]]:
        header = ConfigRecord({"json": json.dumps(parcel.header)})
        arrays = ArrayRecord({name: Array(array) for name, array in parcel.arrays.items()})
        content = RecordDict({"header": header, "arrays": arrays})
        sent = self.grid.push_messages([Message(content, node, message_type) for node in nodes])
        # By message, because a reply that Flower writes for a failed node does not come from that node.
        waiting = dict(zip(sent, nodes, strict=True))
        while waiting:
            replies = list(self.grid.pull_messages(list(waiting)))
            for reply in replies:
                yield waiting.pop(reply.metadata.reply_to_message_id), _open(reply)
            if not replies:
                self._pause()

    def _pause(self) -> None:
        if self.cancelled.wait(_POLL_SECONDS):
            raise RunError("The run was stopped.")


def _open(reply: Message) -> Parcel:
    if reply.has_error():
        return Parcel(error=reply.error.reason or f"Flower error {reply.error.code}")
    return Parcel(
        json.loads(str(reply.content.config_records["header"]["json"])),
        {name: array.numpy() for name, array in reply.content.array_records["arrays"].items()},
    )
