"""The coordinator and real sites on their own files, joined in this process by a network that can be cut."""

from concurrent.futures import ThreadPoolExecutor

import tomli_w
from flwr.app import Context, RecordDict

import fedsharc
from fedsharc.client.app import build_client_app
from fedsharc.client.real_site import RealSite
from fedsharc.client.site_files import SiteFiles
from fedsharc.core.progress import Progress
from fedsharc.privacy.keys import new_key
from fedsharc.server.app import Job, build_server_app
from fedsharc.server.run_folder import plan_run, read_summary
from fedsharc.shared.envelope import Envelope
from fedsharc.simulations.engines.local_engine import LocalGrid
from fedsharc.simulations.site_files import split_into_files

NAMES = ["site-1", "site-2", "site-3", "site-4"]


class Sites(Progress):
    """`events` maps a count of finished exchanges to what happens then."""

    def __init__(self, rows, home, count=3, masking=False, **partition):
        split_into_files({"data": str(rows), "sites": count} | partition, None, home / "rows")
        self._join(home, NAMES[:count], masking)
        self.keys = {name: new_key() for name in NAMES}
        for name in self.enrolled:
            (home / name).mkdir()
            self.set_policy(name)
            self.restart(name)

    @classmethod
    def of(cls, home, sites):
        """Masked sites that have their folders already."""
        self = cls.__new__(cls)
        self._join(home, list(sites), masking=True)
        self.sites = sites
        return self

    def _join(self, home, enrolled, masking):
        self.home, self.enrolled, self.masking = home, enrolled, masking
        self.offline, self.events, self.notes, self.sites, self.replies = set(), {}, [], {}, []
        self.lose = lambda name, kind: False

    def set_policy(self, name, **policy):
        """Unless asked for, there is no secret sample, so that two runs can be compared."""
        policy = {"accept_unmasked": not self.masking, "secret_sample": False} | policy
        (self.home / name / "policy.toml").write_text(tomli_w.dumps(policy))

    def restart(self, name):
        data, test = (str(self.home / "rows" / part / f"{name}.parquet") for part in ("train", "test"))
        self.sites[name] = RealSite(name, SiteFiles(data=data, test=test), self.home / name, self.keys[name])

    def exchanged(self, seconds, is_training, is_replayed):
        self.exchanges += 1
        self.events.pop(self.exchanges, lambda: None)()

    def note(self, text):
        self.notes.append(text)

    def train(self, resume=False, out="run", **changes):
        def respond(kind, envelope, context):
            name = NAMES[context.node_config["partition-id"]]
            self.replies.append((name, kind, envelope, self.sites[name].respond(kind, envelope)))
            return Envelope(fault="lost") if self.lose(name, kind) else self.replies[-1][-1]

        def roster():
            return {name: 2 + NAMES.index(name) for name in self.enrolled}

        changes = {"deadline": 6} | changes | {"engine": "deployment", "round_grace": 2, "masking": self.masking}
        self.exchanges, (settings, out) = 0, plan_run(changes, None, self.home / out, resume)
        with ThreadPoolExecutor(1) as pool:
            grid = LocalGrid(build_client_app(respond), len(NAMES), pool)
            grid.get_node_ids = lambda: [2 + index for index, name in enumerate(NAMES) if name not in self.offline]
            job = Job(settings, None, out, self, resume, roster=roster)
            build_server_app(lambda _: job)(grid, Context(1, 1, {}, RecordDict(), {}))
        return read_summary(out)

    def model(self, holder="run"):
        return fedsharc.load_model(self.home / holder / "model").bundle.model.fingerprint()
