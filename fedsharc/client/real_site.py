"""A site in a deployment: its policy decides, its rows stay warm, and all that it sends is logged.

An exception's text can quote a cell, so it goes to the site's own log. The coordinator gets a fixed sentence.
"""

from __future__ import annotations

import hashlib
import json
import logging
import os
import zlib
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from pydantic import ValidationError

from fedsharc.client.host import Host, Libraries
from fedsharc.client.kept_rows import forget_rows, keep_rows, kept_rows
from fedsharc.client.ledger import Ledger
from fedsharc.client.peers import check_peers
from fedsharc.client.policy import Policy, read_policy
from fedsharc.client.replies import reply_to, respond
from fedsharc.client.secret_sample import SecretSample
from fedsharc.client.secure_aggregation import SecureAggregationClient
from fedsharc.client.site import Site
from fedsharc.client.site_files import SiteFiles
from fedsharc.client.site_models import SiteModels, Verdict
from fedsharc.client.watchdog import within_limits
from fedsharc.core import own_code, sums
from fedsharc.core.atomic import FolderStore, write_atomically
from fedsharc.core.errors import InputError, RunError
from fedsharc.core.hardware import limit_threads
from fedsharc.core.records import unknown_field
from fedsharc.core.version import __version__, clash
from fedsharc.data.options import DataOptions
from fedsharc.data.split import Cap
from fedsharc.models.folder import Bundle, name_of
from fedsharc.models.neural.local_work import Personalisation
from fedsharc.privacy.keys import PrivateKey
from fedsharc.shared.envelope import Envelope
from fedsharc.shared.messages.deployment import Deliver, Headcount, Receipt
from fedsharc.shared.messages.dp import Spending
from fedsharc.shared.messages.question import Question, SiteInfo
from fedsharc.shared.run_config import TOLD_SETTINGS, RunConfig

if TYPE_CHECKING:
    from fedsharc.client.own_rows import OwnRows

SENT, RUNS = "sent.jsonl", "runs"
_LOGGED_IN_FULL = {kind.message_type for kind in (SiteInfo, Deliver, Spending)}
_log = logging.getLogger(__name__)


class _UnknownError(Exception):
    """The message is of another release, and cannot be read here."""


class RealSite:
    def __init__(self, name: str, files: SiteFiles, folder: Path, key: PrivateKey, host: Host | None = None) -> None:
        self._name, self._files, self._folder, self._key = name, files, folder, key
        self._host, self._rows_are_kept = host or Host(), False
        self._rows: tuple[object, OwnRows] | None = None
        self._installed, self.stage = set[str](), ""
        self._site: tuple[object, Site] | None = None

    def respond(self, kind: type[Question] | None, envelope: Envelope, _: object = None) -> Envelope:
        """No kind of question stands for the site's info. If the reply cannot be logged, it is not sent."""
        message_type, run = (kind or SiteInfo).message_type, ""
        try:
            terms = envelope.terms or {}
            if reason := clash("the site", terms.get("version"), terms.get("protocol")):
                raise _UnknownError(reason)
            try:
                run = (config := RunConfig(**terms)).run
                question = envelope.open(kind) if kind else None
            except ValidationError as error:
                if terms.get("version") == __version__ or not (unknown := unknown_field(error)):
                    raise
                raise _UnknownError(f"its fedsharc {__version__} lacks this run's `{unknown}`. Upgrade it") from error
            if config.stage != self.stage:
                _log.info("The run %s is in the stage '%s'.", run, config.stage)
            self.stage = config.stage
            reply = self._reply(question, config.replace(stage=""), envelope)
        except _UnknownError as error:
            reply = _refusal(str(error))
        except RunError as error:
            reply = _failure(str(error))
        except InputError as error:
            _log.error("%s", error)
            reply = _failure("it cannot use its files or its policy for this run. Its log says why")
        except OSError as error:
            _log.exception("Could not answer %s.", message_type)
            reply = _failure(f"it cannot use its disk ({os.strerror(error.errno or 0)})")
        except Exception as error:
            _log.exception("Could not answer %s.", message_type)
            reply = _failure(f"it failed with a {type(error).__name__}. Its own log says more")
        self._record(run, message_type, reply)
        return reply

    def _reply(self, question: Question | None, config: RunConfig, asked: Envelope) -> Envelope:
        policy, state = read_policy(self._folder), self._folder / RUNS / config.run
        if asked.pool and config.is_private:
            return _refusal("whether a noised sum fits a narrow ring would tell of its rows")
        if objection := policy.objection(question, config, is_masked=bool(asked.masking)):
            return _refusal(objection)
        if missing := sorted(set(config.code) - self._install(policy)):
            name, _, digest = missing[0].rpartition("#")
            return _refusal(
                f"its policy's `code` lists no {name} with the SHA-256 {digest}. Install that file there, and list it"
            )
        if isinstance(question, Deliver):
            self._rows = self._site = None
            forget_rows(self._folder)
            outcome = self._receive(question.bundle, config).outcome
            if question.personalise:
                self._personalise(question.bundle, question.personalise, config, policy)
            # The configuration and the rows' fingerprint stay, so that the run's name cannot serve for another split.
            for file in state.glob("*.safetensors"):
                file.unlink()
            return Envelope.of(Receipt(outcome="untold" if config.is_private else outcome))
        state.mkdir(parents=True, exist_ok=True)
        _hold_to_first_config(config, state)
        pinned = partial(check_peers, self._folder, self._name)
        aggregator = partial(
            SecureAggregationClient, self._name, self._key, FolderStore(state), policy.smallest_cohort, pinned
        )
        ledger = Ledger(FolderStore(self._folder), config.run, policy.lifetime_budget)
        answer = partial(self._answer, question, config, policy, state, ledger)
        return respond(question, asked, ledger, aggregator, answer) if question else answer()

    def _install(self, policy: Policy) -> set[str]:
        """Only what the policy lists now can run."""
        listed = {own_code.offer(self._folder / file) for file in policy.code}
        for identity in self._installed - listed:
            own_code.withdraw(identity)
        self._installed = listed
        return listed

    def _personalise(self, shared: Bundle, plan: Personalisation, config: RunConfig, policy: Policy) -> None:
        """The model waits, since it may have forgotten attacks. A failure stays here, as it could tell of the rows."""
        from fedsharc.client.own_rows import OwnRows
        from fedsharc.client.personalisation import describe, personalise  # it loads PyTorch

        try:
            rows = OwnRows.read(self._files, DataOptions(**config.model_dump(include=TOLD_SETTINGS)), is_lenient=True)
            known = self._info(rows, config, policy)
            split = rows.fetch(Cap(np.ones(len(known.classes)), config.split_seed), 0, None)
            site = Site(self._name, known.layout, known.columns, known.classes, split, known.hardware)
            with limit_threads(policy.threads, True):
                bundle, scores = personalise(site, shared, plan, split.test)
            name = (models := SiteModels(self._folder)).store(bundle, config.run)
            if not models.verdict(name):
                models.record(name, Verdict(outcome="personal", reason=describe(scores), split_seed=config.split_seed))
        except Exception:
            _log.exception("Could not personalise the model.")

    def _answer(
        self, question: Question | None, config: RunConfig, policy: Policy, state: Path, ledger: Ledger
    ) -> Envelope:
        has_limits = policy.most_seconds or policy.most_memory_gb
        asked = question.identity()[:16] if question and has_limits else ""
        with within_limits(
            policy, state / f"given-up-{zlib.crc32(config.attempt.encode())}-{asked}-{policy.fingerprint()[:16]}"
        ):
            if question is None:
                return Envelope.of(self._info(self._own_rows(config, policy, state), config, policy))
            if isinstance(question, Headcount):
                counts = self._own_rows(config, policy, state).headcount(_sample(config, policy, state))
                return Envelope(arrays=sums.encode(question.reply, counts))
            site, libraries = self._open(config, policy, state), _libraries_for(question, config)
            if libraries and self._rows_are_kept:
                self._host.make_room(libraries)
            with limit_threads(policy.threads, libraries == "torch"):
                return reply_to(site, question, ledger, is_real=True)

    def _own_rows(self, config: RunConfig, policy: Policy, state: Path) -> OwnRows:
        """Read anew for each run, so that new files count. Within a run they must stay the same."""
        told = config.model_dump(include=TOLD_SETTINGS)
        if not self._rows or self._rows[0] != (config.run, told, policy.fewest_rows):
            self._host.hardware(policy, config.uses_torch)  # it may take PyTorch
            self._host.make_room("readers")
            from fedsharc.client.own_rows import OwnRows
            from fedsharc.data.marks import MARKS, mark_files

            self._rows = self._site = None
            _log.info("Reading the rows for the run %s.", config.run)
            is_capped = bool(policy.lifetime_budget)
            marks = json.loads(
                _first(state / "marks", json.dumps([] if (state / "rows").exists() else mark_files(self._folder)))
            )
            files = self._files.replace(marks=tuple(str(self._folder / MARKS / name) for name in marks))
            read = partial(OwnRows.read, files, fewest_rows=policy.fewest_rows, is_lenient=is_capped)
            rows = read(options := DataOptions(**told, is_private=config.is_private))
            fingerprint = _first(state / "rows", rows.fingerprint())
            # A run from 0.1 has no first configuration here, and a `leave_out` added to it must not show in a failure.
            if fingerprint != rows.fingerprint() and fingerprint != read(replace(options, leave_out=())).fingerprint():
                raise RunError("its rows, or its `fewest_rows`, changed after this run began. Restore them there")
            self._rows = (config.run, told, policy.fewest_rows), rows
        return self._rows[1]

    def _info(self, rows: OwnRows, config: RunConfig, policy: Policy) -> SiteInfo:
        return SiteInfo(
            site=self._name,
            version=__version__,
            layout=rows.dataset.given_layout,
            columns=rows.dataset.columns,
            classes=rows.class_names,
            hardware=self._host.hardware(policy, config.uses_torch),
            refuses=policy.refused,
            colluders=policy.colluders,
            has_test_files=rows.dataset.test_tables > 0,
            synthetic=rows.dataset.synthetic,
            injected=rows.dataset.injected,
            samples_rows=policy.samples_rows(config),
        )

    def _open(self, config: RunConfig, policy: Policy, state: Path) -> Site:
        if not self._site or self._site[0] != (config, policy):
            self._site, key, sample = None, config.fingerprint() + policy.fingerprint(), _sample(config, policy, state)
            if kept := self._host.starts_afresh and kept_rows(self._folder, key):
                (known, split), self._rows_are_kept = kept, True
            else:
                known = self._info(rows := self._own_rows(config, policy, state), config, policy)
                cap = Cap(np.array(config.keep_rates or [1.0] * len(known.classes)), config.split_seed)
                split = rows.fetch(cap, policy.fewest_rows, sample)
                self._rows_are_kept = self._host.starts_afresh and keep_rows(self._folder, key, known, split)
            site = Site(self._name, known.layout, known.columns, known.classes, split, known.hardware)
            site.private_store, site.fewest_rows, site.secret_sample = FolderStore(state), policy.fewest_rows, sample
            self._site = (config, policy), site
        return self._site[1]

    def _receive(self, bundle: Bundle, config: RunConfig) -> Verdict:
        """A model that comes again is not judged again, so that a promotion or a rollback in between stands."""
        if not (models := SiteModels(self._folder)).path(name := name_of(bundle, config.run)).exists():
            self._host.make_room("exporter")
            models.store(bundle, config.run)
        if not (verdict := models.verdict(name)):
            self._host.make_room("readers")
            from fedsharc.client.promotion import judge

            models.record(name, verdict := judge(models, name, self._files, config.split_seed))
            if verdict.outcome == "live":
                _log.info("The model %s is live. %s", name, verdict.reason)
            else:
                _log.warning("The model %s waits. %s `fedsharc site promote` makes it live.", name, verdict.reason)
        return verdict

    def _record(self, run: str, message_type: str, reply: Envelope) -> None:
        if reply.fault in ("failed", "refused"):
            _log.warning("Did not answer %s: %s.", message_type, reply.reason)
        packed = reply.to_bytes()
        line = {
            "time": datetime.now(UTC).isoformat(timespec="seconds"),
            "run": run,
            "message": message_type,
            "bytes": len(packed),
            "sha256": hashlib.sha256(packed).hexdigest(),
            "arrays": {name: array.shape for name, array in reply.arrays.items()},
            "masked": "shares" in reply.header and bool(reply.arrays),
            # Seeds and shares are not written down.
            "text": reply.reason or (reply.header if message_type in _LOGGED_IN_FULL else None),
        }
        with (self._folder / SENT).open("a", encoding="utf-8") as file:
            file.write(json.dumps(line) + "\n")


def _libraries_for(question: Question, config: RunConfig) -> Libraries | None:
    """The survey needs none."""
    stage = type(question).__module__.rpartition(".")[2]
    if stage == "survey":
        return None
    return "torch" if config.is_private or (config.uses_torch and stage != "selection") else "trees"


def _sample(config: RunConfig, policy: Policy, state: Path) -> SecretSample | None:
    return SecretSample.of(FolderStore(state), config.cohort) if policy.samples_rows(config) else None


def _hold_to_first_config(config: RunConfig, state: Path) -> None:
    """Before any row is read. Whether another configuration would give other rows depends on which rows there are."""
    lasting = config.model_dump_json(include={*TOLD_SETTINGS, "is_masked", "is_private"})
    if json.loads(_first(state / "config", lasting)) != json.loads(lasting):
        raise RunError("the run began with another configuration. Resume it with its own settings, or start a new one")


def _first(file: Path, text: str) -> str:
    """The text that the file was first given."""
    if not file.exists():
        write_atomically(file, text.encode())
    return file.read_text(encoding="utf-8")


def _refusal(reason: str) -> Envelope:
    return Envelope(fault="refused", reason=reason)


def _failure(reason: str) -> Envelope:
    return Envelope(fault="failed", reason=reason)
