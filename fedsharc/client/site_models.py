"""The models that a real site was given, and which of them is live: the one that the link `model` names."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from filelock import FileLock
from pydantic import Field, ValidationError

from fedsharc.core.atomic import write_atomically
from fedsharc.core.errors import InputError
from fedsharc.core.records import Record
from fedsharc.models.folder import Bundle, read_bundle, read_provenance, write_bundle

MODEL, MODELS, _HISTORY = "model", "models", "models.json"
_ROLLED_BACK = "It was rolled back. Only its name promotes it again."


class Verdict(Record):
    """On a model as it arrived."""

    outcome: Literal["live", "cannot alert", "scores lower", "older", "not compared", "personal"]
    reason: str  # it may hold the site's own scores, and never leaves the site
    split_seed: int  # of its run, which says on which rows it was not trained


class _History(Record):
    format: Literal[1] = 1
    verdicts: dict[str, Verdict] = Field(default_factory=dict)
    replaced: tuple[str, ...] = ()  # the models that were live before this one, the latest last
    waiting: dict[str, str] = Field(default_factory=dict)  # model -> why


@dataclass(frozen=True)
class Listed:
    name: str
    state: Literal["live", "waiting", "earlier"]
    reason: str


@dataclass(frozen=True)
class SiteModels:
    folder: Path

    @property
    def live(self) -> str | None:
        link = self.folder / MODEL
        return link.resolve().name if link.is_symlink() and link.exists() else None

    def path(self, name: str) -> Path:
        return self.folder / MODELS / name

    def names(self) -> list[str]:
        """The oldest first."""
        return sorted(file.parent.name for file in (self.folder / MODELS).glob("[!.]*/model.json"))

    def verdict(self, name: str) -> Verdict | None:
        return self._history().verdicts.get(name)

    def listing(self) -> Iterator[Listed]:
        history = self._history()
        for name in self.names():
            if name in history.waiting:
                yield Listed(name, "waiting", history.waiting[name])
            else:
                verdict = history.verdicts.get(name)
                reason = "It was promoted. " * (verdict.outcome != "live") + verdict.reason if verdict else ""
                yield Listed(name, "live" if name == self.live else "earlier", reason)

    def store(self, bundle: Bundle, run: str) -> str:
        """Returns the model's name. It does not go live yet."""
        (self.folder / MODELS).mkdir(exist_ok=True)
        shutil.rmtree(draft := self.path(".partial"), ignore_errors=True)
        write_bundle(bundle, draft, run)
        if self.path(name := read_provenance(draft).name).exists():
            shutil.rmtree(draft)
        else:
            draft.rename(self.path(name))
        return name

    def record(self, name: str, verdict: Verdict) -> None:
        with self._changing() as history:
            history = history.replace(verdicts=history.verdicts | {name: verdict})
            if verdict.outcome == "live":
                self._go_live(name, history)
            else:
                self._save(history.replace(waiting=history.waiting | {name: verdict.reason}))

    def promote(self, wanted: str = "") -> str:
        """The model whose name starts so, or else the newest that waits. Returns its name."""
        with self._changing() as history:
            if not wanted:
                found = [name for name in self.names() if history.waiting.get(name) not in (None, _ROLLED_BACK)][-1:]
            else:
                found = [name for name in self.names() if name.startswith(Path(wanted).name)]
            if len(found) != 1:
                fault = f"{wanted}: names {len(found) or 'none'} of the models" if wanted else "No model is waiting"
                raise InputError(f"{fault} in {self.folder / MODELS}. Give one name from `fedsharc site models`.")
            read_bundle(self.path(found[0]))  # a damaged one must not go live
            self._go_live(found[0], history)
        return found[0]

    def roll_back(self) -> str:
        """To the model that was live before this one. Returns its name."""
        with self._changing() as history:
            live, names = self.live, self.names()
            if not (earlier := [name for name in history.replaced if name in names and name != live]):
                raise InputError(
                    f"{self.folder}: has no model that was live before. Name one for `fedsharc site promote`."
                )
            read_bundle(self.path(earlier[-1]))
            self._link(earlier[-1])
            waiting = history.waiting | ({live: _ROLLED_BACK} if live else {})
            waiting.pop(earlier[-1], None)
            self._save(history.replace(replaced=tuple(earlier[:-1]), waiting=waiting))
        return earlier[-1]

    def _go_live(self, name: str, history: _History) -> None:
        replaced = (*history.replaced, live) if (live := self.live) and live != name else history.replaced
        waiting = {other: reason for other, reason in history.waiting.items() if other != name}
        self._link(name)
        self._save(history.replace(replaced=replaced, waiting=waiting))

    def _link(self, name: str) -> None:
        if (self.folder / MODEL).is_dir() and not (self.folder / MODEL).is_symlink():
            raise InputError(f"{self.folder / MODEL}: should be a link into {MODELS}/. Move that folder there.")
        (link := self.folder / ".partial-model").unlink(missing_ok=True)
        link.symlink_to(Path(MODELS, name))
        link.replace(self.folder / MODEL)

    @contextmanager
    def _changing(self) -> Iterator[_History]:
        """`site run` and the operator's commands may meet."""
        with FileLock(self.folder / ".models.lock"):
            yield self._history()

    def _history(self) -> _History:
        if not (file := self.folder / _HISTORY).exists():
            # Without the file, each model replaced the one before it.
            return _History(replaced=tuple(name for name in self.names() if name < (self.live or "")))
        try:
            return _History.model_validate_json(file.read_bytes())
        except ValidationError as error:
            raise InputError(f"{file}: is damaged. Restore it, or delete it: the models themselves stay.") from error

    def _save(self, history: _History) -> None:
        write_atomically(self.folder / _HISTORY, history.model_dump_json(indent=1).encode())
