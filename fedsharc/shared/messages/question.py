"""The kinds of message."""

import re
from abc import abstractmethod
from typing import ClassVar, Literal, Self

import numpy as np
from pydantic import ConfigDict, Field

from fedsharc.core.hardware import Hardware
from fedsharc.core.records import Record, optional
from fedsharc.core.sums import Reply, Sum
from fedsharc.core.version import PROTOCOL
from fedsharc.data.layouts.layout import Layout
from fedsharc.data.split import Part
from fedsharc.privacy.accounting import Budget, Charge

MAX_STEP = 2**10  # of one weight in one round; anything larger has diverged
MAX_LOSS = 2**14
# What a site's policy may refuse. A run does without its reply to the optional ones.
Consent = Literal["mixtures", "vote", "explanations", "own_scores", "single_updates", "trees"]
OPTIONAL: tuple[Consent, ...] = ("mixtures", "vote", "explanations", "own_scores")


class Question(Record):
    message_type: ClassVar[str]  # Flower's "category.action"
    reusable: ClassVar[bool] = False  # whether a study may reuse the totals for a run on the same sites
    consent: ClassVar[Consent | None] = None

    @property
    @abstractmethod
    def reply(self) -> Reply: ...

    @property
    def opens_round(self) -> bool:
        """Whether it starts a round of training, so that its totals need not fit those before it."""
        return False

    @property
    def builds_on_the_last(self) -> bool:
        """Whether its totals are wrong unless they come from the same sites as the last ones."""
        return False

    def identity(self) -> str:
        """Equal for questions with the same answer."""
        return self.fingerprint()


class Disclosure(Question):
    """A question whose replies are read one site at a time."""


class Sharing(Record):
    """A total may be unmasked only with `cohort` sites in it. Any `parts` of them make up the whole noise."""

    cohort: int = Field(ge=1)
    parts: int = Field(ge=1)


def cohort_demanded(identity: str) -> int:
    """Seeds are sealed under a question's identity, so those who help to unmask them can rely on this."""
    found = re.fullmatch(r"\w+ among (\d+)", identity)
    return int(found[1]) if found else 0


class Release(Question):
    """A question of a private run. The site adds discrete Gaussian noise to each number, and charges its ledger."""

    budget: Budget  # of the whole run
    noise: float = Field(gt=0, le=1e7)  # the standard deviation, in units of the sensitivity
    parts: tuple[Part, ...] = ("train",)  # whose rows it reads
    sample_rate: float = Field(1.0, gt=0, le=1)  # of a Poisson sample that the site draws in secret
    sharing: Sharing | None = optional(None)  # None: the site adds all of the noise

    @property
    def shared_by(self) -> int:
        return self.sharing.parts if self.sharing else 1

    @property
    def charges(self) -> list[Charge]:
        kind = {"noise": self.noise, "sample_rate": self.sample_rate, "shared_by": self.shared_by}
        return [Charge(part=part, count=1, **kind) for part in self.parts]

    def identity(self) -> str:
        return self.fingerprint() + (f" among {self.sharing.cohort}" if self.sharing else "")

    def for_a_trial(self) -> Self:
        """A form that reads every row, and needs nothing that earlier questions brought."""
        thinning = {"thinning": (1.0,) * len(self.thinning)} if hasattr(self, "thinning") else {}
        return self.replace(sample_rate=1.0, **thinning)

    @property
    def sensitivity(self) -> float:
        """The most that adding or removing one row can move the whole reply, in Euclidean length."""
        return 1.0

    def fits(self, classes: int, columns: int) -> bool:
        """Whether it suits a site with so many. No error may depend on the rows, as it would tell of them."""
        return True


class Inquiry(Question):
    """Its reply is a record of the kind `answer`."""

    answer: ClassVar[type[Record]]

    @property
    def reply(self) -> Reply:
        return {}


class SiteInfo(Record):
    """A site's first message. Its classes are those of the task, not those that it holds."""

    message_type: ClassVar[str] = "query.greeting"
    model_config = ConfigDict(extra="ignore")  # what a later release adds
    site: str
    version: str
    protocol: int = PROTOCOL
    layout: Layout
    columns: tuple[str, ...]
    classes: tuple[str, ...]
    hardware: Hardware
    refuses: tuple[Consent, ...] = ()  # as its policy stands now
    colluders: int = Field(0, ge=0)  # that its policy assumes, if it shares a noise
    has_test_files: bool = False
    synthetic: bool = False
    injected: bool = False
    samples_rows: bool = False  # it trains on a secret sample in this run


def newton_reply(layer: np.ndarray) -> Reply:
    return {
        "loss": Sum.of_reals(1, per_row=MAX_LOSS),
        "gradient": Sum.of_reals(*layer.shape, per_row=MAX_STEP),
        "hessian": Sum.of_reals(layer.size * (layer.size + 1) // 2, per_row=MAX_STEP),
    }
