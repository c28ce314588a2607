"""A real site's own rules, which outrank whatever the coordinator asks for."""

from pathlib import Path

from pydantic import Field

from fedsharc.shared.hardware import Device, Precision
from fedsharc.shared.messages import Consent
from fedsharc.shared.records import Record
from fedsharc.shared.toml_files import read_record

POLICY = "policy.toml"
DEFAULT_POLICY = """\
# This site's rules. They outrank the coordinator, and a change holds from the next message on.

# The questions that this site does not answer. A run goes on without its part in the first four.
#   "own_scores"      its own rows per class and its own scores, for the report's panel on sites
#   "mixtures"        means and covariances of groups of rows, from which all sites draw stand-ins
#   "vote"            its ranking of the features
#   "explanations"    sums of SHAP values
#   "single_updates"  training under a robust strategy, which reads each site's update on its own
#   "trees"           boosting, whose histograms can have a single row in a bin
refuse = ["own_scores", "single_updates"]

# The fewest rows behind a statistic, or 0. A class with fewer rows here is not used. Any number refuses "trees".
fewest_rows = 0

device = "auto"       # or "cpu", "cuda", "mps"
precision = "auto"    # or "float32", "bfloat16", "float16"
threads = 1
most_memory_gb = 0    # 0 for no limit
most_seconds = 0      # for one answer; 0 for no limit
"""


class Policy(Record):
    refuse: tuple[Consent, ...] = ("own_scores", "single_updates")
    fewest_rows: int = Field(0, ge=0)
    device: Device = "auto"
    precision: Precision = "auto"
    threads: int = Field(1, ge=1)
    most_memory_gb: float = Field(0.0, ge=0)
    most_seconds: float = Field(0.0, ge=0)

    def refuses(self, consent: Consent | None) -> bool:
        return consent in self.refuse or (consent == "trees" and self.fewest_rows > 0)


def read_policy(folder: Path) -> Policy:
    return read_record(Policy, folder / POLICY)
