"""A real site's own rules, which outrank whatever the coordinator asks for."""

import math
from pathlib import Path

from pydantic import Field

from fedsharc.core.hardware import Device, Precision
from fedsharc.core.limits import MIN_COHORT
from fedsharc.core.records import Names, Record
from fedsharc.core.toml_files import read_record
from fedsharc.privacy.accounting import Budget
from fedsharc.shared.messages.deployment import Deliver
from fedsharc.shared.messages.question import Consent, Disclosure, Question, Release
from fedsharc.shared.run_config import RunConfig

POLICY = "policy.toml"
DEFAULT_POLICY = """\
# This site's rules. They outrank the coordinator, and a change holds from the next message on.

# The questions that this site does not answer. A run goes on without the first four.
#   "own_scores"      its own rows per class and its own scores, for the report's panel on sites
#   "mixtures"        means and covariances of groups of rows, from which all sites draw synthetic samples
#   "vote"            its ranking of the features
#   "explanations"    sums of SHAP values
#   "single_updates"  training under a robust strategy, which reads each site's update on its own
#   "trees"           the tree models, whose histograms can have a single row in a bin
refuse = ["own_scores", "single_updates"]

# The fewest rows behind a statistic, or 0. A class with fewer rows here is not used. Any number refuses "trees".
fewest_rows = 0

# Secure aggregation hides this site's sums in a total of at least this many sites. It needs three.
smallest_cohort = 3
accept_unmasked = false    # true lets the coordinator see this site's own sums

# A masked run trains on a secret nine tenths of the rows, and on no class of under 3, so that totals do not subtract.
secret_sample = true       # false uses them all, which weakens this protection for the other sites too

# The most epsilon for all runs together, at this delta. Any number but inf also refuses runs without --epsilon.
most_epsilon = inf
delta = 1e-6

# With --noise shared, this site adds only a part of the noise, and relies on masking and on its peers for the rest.
accept_shared_noise = false
colluders = 1    # how many of the peers may be in league with the coordinator

# Whether `coordinator status` may show which model is live here. A site that has spent privacy never says.
tell_live_model = true

# The Python files that may run here, for a run with a model, selector or strategy of someone's own. Such code can read
# and send anything, so read it first. It must be the same as the coordinator's. Paths are relative to this folder.
code = []

device = "auto"       # or "cpu", "cuda", "mps"
precision = "auto"    # or "float32", "bfloat16", "float16"
threads = 1
most_memory_gb = 0    # 0 for no limit
most_seconds = 0      # for one answer; 0 for no limit
"""


class Policy(Record):
    refuse: tuple[Consent, ...] = ("own_scores", "single_updates")
    fewest_rows: int = Field(0, ge=0)
    smallest_cohort: int = Field(MIN_COHORT, ge=MIN_COHORT)
    accept_unmasked: bool = False
    secret_sample: bool = True
    most_epsilon: float = Field(math.inf, gt=0)
    delta: float = Field(1e-6, gt=0, lt=1)
    accept_shared_noise: bool = False
    colluders: int = Field(1, ge=0)
    tell_live_model: bool = True
    code: Names = ()
    device: Device = "auto"
    precision: Precision = "auto"
    threads: int = Field(1, ge=1)
    most_memory_gb: float = Field(0.0, ge=0)
    most_seconds: float = Field(0.0, ge=0)

    @property
    def lifetime_budget(self) -> Budget | None:
        return Budget(epsilon=self.most_epsilon, delta=self.delta) if math.isfinite(self.most_epsilon) else None

    @property
    def refused(self) -> tuple[Consent, ...]:
        return (*self.refuse, "trees") if self.fewest_rows else self.refuse

    def samples_rows(self, config: RunConfig) -> bool:
        """Unmasked sums need no subtracting. Noised ones have a guarantee, which a rule on class sizes would void."""
        return self.secret_sample and config.is_masked and not config.is_private

    def objection(self, question: Question | None, config: RunConfig, is_masked: bool) -> str:
        """Why the site does not answer, or nothing. A run that it cannot join at all is refused at the site's info."""
        reads_rows = bool(question and question.reply)
        if self.lifetime_budget and not (isinstance(question, Release) if reads_rows else config.is_private):
            return "its policy demands differential privacy. Add --epsilon"
        if config.is_private and reads_rows and not isinstance(question, Release):
            return "it answers only with noise in a private run"
        if config.is_private and config.keep_rates is not None:
            return "a private run has no cap on its classes"
        if config.is_private and self.fewest_rows:
            return "its `fewest_rows` would void the privacy guarantee. Set it to 0 there, or drop --epsilon"
        sharing = question.sharing if isinstance(question, Release) else None
        if (sharing or config.shares_noise) and not (self.accept_shared_noise or isinstance(question, Deliver)):
            return "its policy does not accept a shared noise. Set `accept_shared_noise` there, or use --noise own"
        if sharing and not (is_masked and sharing.cohort - sharing.parts >= self.colluders):
            return f"a shared noise must be masked, and allow for its policy's {self.colluders} colluders"
        is_bare = reads_rows and not (is_masked or isinstance(question, Disclosure))
        if not self.accept_unmasked and (is_bare or not (config.is_masked or isinstance(question, Deliver))):
            return (
                "the coordinator would see its own sums. Mask them, which takes three sites, "
                "or set `accept_unmasked` in its policy"
            )
        if question and question.consent in self.refused:
            return f"its policy refuses `{question.consent}`"
        return ""


def read_policy(folder: Path) -> Policy:
    return read_record(Policy, folder / POLICY)
