"""What a study keeps of each trial and of a choice: the shapes of `outcome.json` and `choice.json`."""

from statistics import fmean
from typing import Any, Literal

from pydantic import Field

from fedsharc.core.records import Record
from fedsharc.shared.results import PersonalScores, RoundScores

Spread = Literal["interval", "sd"]

FALSE_POSITIVE_RATES = [(step / 100) ** 2 for step in range(101)]  # closest together where a detector works


class Tested(Record):
    """One model on all the test rows."""

    confusion: list[list[int]]  # [true, predicted], over the outcome's classes
    membership_auc: float | None = None
    rounds_kept: int | None = None  # of the first training
    exchanges: int | None = None
    bytes_sent: int | None = None
    bytes_received: int | None = None
    # Of the delivered model:
    feature_count: int | None = None
    parameters: int | None = None
    model_bytes: int | None = None
    one_row_ms: float | None = None
    training_seconds: float | None = None  # of the first training
    roc_auc: float | None = None
    # For a site that trained alone:
    site: str = ""
    training_rows: list[int] | None = None
    trained: bool = True  # False: it had too little to train on, and names its commonest class


OF_SITES_ALONE = {"site", "training_rows", "trained"}
METRICS = (
    *(
        "macro_f1",
        "accuracy",
        "macro_precision",
        "macro_recall",
        "weighted_f1",
        "mcc",
        "detection_rate",
        "false_alarm_rate",
        "seconds",
    ),
    *(name for name in Tested.model_fields if name not in (*OF_SITES_ALONE, "confusion")),
)


class Outcome(Record):
    format: Literal[1] = 1
    classes: tuple[str, ...]
    benign: str
    synthetic: bool
    injected: bool = False
    tested: list[Tested]
    rounds: list[RoundScores] = Field(
        default_factory=list
    )  # of the first training, with bytes and seconds from its start
    personal: list[PersonalScores] = Field(default_factory=list)
    seconds: float


class CrossValidated(Record):
    training_rows: int  # in a fold
    training: list[float]  # macro-F1 in each fold
    held_out: list[float]
    roc_auc: float  # on the held-out rows, the mean over the classes
    recall: list[float]  # at FALSE_POSITIVE_RATES, likewise

    @property
    def score(self) -> float:
        return fmean(self.held_out)


class ModelChoice(Record):
    format: Literal[1] = 1
    candidates: dict[str, CrossValidated]
    best: str
    draws: list[tuple[dict[str, Any], CrossValidated]]  # the first changes nothing
    tuned: dict[str, Any]
    curve_setting: str  # empty if nothing was searched
    validation_curve: list[tuple[Any, CrossValidated]]
    learning_curve: list[CrossValidated]
