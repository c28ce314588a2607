"""The default engine: an in-process Grid, whose sites take turns on a pool of threads."""

from collections.abc import Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from threading import Event

from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid
from joblib import cpu_count

from fedsharc.client.app import build_client_app, simulated
from fedsharc.core.atomic import FolderStore
from fedsharc.core.garbage import collected_rarely
from fedsharc.core.hardware import limit_threads
from fedsharc.core.progress import Progress
from fedsharc.deployment.flower.process import Run, assume_identity, set_message_id
from fedsharc.server.app import GridTransport, Job, build_server_app
from fedsharc.server.federation.federation import Federation
from fedsharc.server.run_folder import CHECKPOINT
from fedsharc.shared.settings import Settings
from fedsharc.simulations.population import Population

_RUN_ID = 1
_FIRST_NODE = 2  # 1 is the coordinator
# Threads share Python's interpreter lock, so more than a few only queue for it.
_MAX_WORKERS = 4


def run(population: Population, job: Job) -> None:
    with _grid(population, job.settings, job.out / CHECKPOINT) as grid:
        build_server_app(lambda _: job)(grid, _context(1, {}))


@contextmanager
def local_federation(
    population: Population, settings: Settings, cache: FolderStore | None = None
) -> Iterator[Federation]:
    """The sites with no run folder, for a study's many small controls and for benchmarks of one stage."""
    with _grid(population, settings) as grid, limit_threads(settings.threads, settings.is_network), collected_rarely():
        yield Federation(
            GridTransport(grid, len(population.sites), Event()), Progress(), cache, masking=settings.masking
        )


@contextmanager
def _grid(population: Population, settings: Settings, stores_folder: Path | None = None) -> Iterator[Grid]:
    sites = population.open_sites(settings, stores_folder)
    client_app = build_client_app(simulated(lambda context: sites[int(context.node_config["partition-id"])]))
    workers = cpu_count() // settings.threads if sites[0].hardware.device == "cpu" or settings.stack_sites else 1
    pool = ThreadPoolExecutor(min(max(workers, 1), _MAX_WORKERS))
    try:
        yield LocalGrid(client_app, len(sites), pool)
    finally:
        pool.shutdown(cancel_futures=True)


class LocalGrid(Grid):
    """Hands each message straight to the ClientApp. A fault in the code surfaces as its own exception."""

    def __init__(self, client_app: ClientApp, nodes: int, pool: Executor) -> None:
        assume_identity(_RUN_ID)
        self._client_app, self._pool = client_app, pool
        self._contexts = {
            _FIRST_NODE + index: _context(_FIRST_NODE + index, {"partition-id": index}) for index in range(nodes)
        }
        self._message_ids = map(str, count())
        self._replies: dict[str, Future[Message]] = {}
        self._run = Run.create_empty(_RUN_ID)

    def set_run(self, run: Run) -> None:
        self._run = run

    @property
    def run(self) -> Run:
        return self._run

    def create_message(
        self, content: RecordDict, message_type: str, dst_node_id: int, group_id: str, ttl: float | None = None
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def get_node_ids(self) -> list[int]:
        return list(self._contexts)

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        pushed = []
        for message, message_id in zip(messages, self._message_ids, strict=False):
            set_message_id(message, message_id)
            context = self._contexts[message.metadata.dst_node_id]
            self._replies[message_id] = self._submit(message, context)
            pushed.append(message_id)
        return pushed

    def _submit(self, message: Message, context: Context) -> Future[Message]:
        if len(self._contexts) > 1:
            return self._pool.submit(self._client_app, message, context)
        # A lone site has nobody to work beside, and another thread would find the caches of its core cold.
        done = Future[Message]()
        done.set_result(self._client_app(message, context))
        return done

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        """Waits for the oldest sixteenth, so that the caller neither polls nor goes through all sites for each one."""
        oldest_first = sorted(message_ids, key=int)
        wait([self._replies[message_id] for message_id in oldest_first[: len(oldest_first) // 16 + 1]])
        return [self._replies.pop(each).result() for each in oldest_first if self._replies[each].done()]

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> list[Message]:
        return [self._replies.pop(message_id).result(timeout) for message_id in self.push_messages(messages)]


def _context(node: int, node_config: dict[str, bool | float | int | str]) -> Context:
    return Context(run_id=_RUN_ID, node_id=node, node_config=node_config, state=RecordDict(), run_config={})
