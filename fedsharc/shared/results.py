"""What a run found, as plain values: the shape of `summary.json`, from which the report is drawn."""

from typing import Literal

from pydantic import Field

from fedsharc.core.records import Record
from fedsharc.evaluation.scores import Curves, Importance, Scores
from fedsharc.privacy.accounting import Charge

INJECTED = "The attacks are injected: made up, and added to the real traffic with some busy ordinary bursts."


def made_up(synthetic: bool, injected: bool) -> str:
    """What must follow any mention of a score."""
    return " on synthetic traffic" if synthetic else " on injected attacks" if injected else ""


class RoundScores(Record):
    """The shared model after `round` rounds."""

    round: int
    training_loss: float | None  # the losses are not released in a private run
    validation_loss: float | None
    validation_macro_f1: float | None  # nor these in the local rounds of a masked one
    validation_accuracy: float | None
    # Since the run began, up to the end of this round. None for the libraries' trees, and in runs of 0.1.
    bytes_per_site: int | None = None
    seconds: float | None = None


class Cost(Record):
    parameters: int
    bytes: int  # of the ONNX file, on which it is timed
    one_row_ms: float
    rows_per_second: float


class ModelResults(Record):
    features: list[str]
    delivered: bool
    validation_macro_f1: float
    rounds: list[RoundScores]
    rounds_kept: int
    importance: Importance
    scores: Scores
    curves: Curves
    cost: Cost


class VoteResult(Record):
    """Each list follows `Features.surveyed`."""

    shares: dict[str, list[float]]  # class -> each feature's share of its importance
    voters: dict[str, int]  # class -> sites that voted on it; 0 where the coordinator ranked instead
    confirmations: list[int]  # sites that backed the feature, as where Boruta confirmed it
    abstained: int
    by_frequency: bool  # a share is then that of the class's rows whose sites chose the feature


class Features(Record):
    surveyed: list[str]
    voted: list[str]
    final: list[str]
    dropped: dict[str, str]  # column -> reason
    kept: list[str]  # by the user, whatever the vote and the SHAP values
    struck: list[str]


class Origin(Record):
    """What only the reader of the files knows about the rows."""

    synthetic: bool
    files: list[str]
    test_files: list[str]
    has_test_files: bool
    left_out: dict[str, int]  # reason -> lines
    test_rows_in_training: int | None  # None when the split rules that out, or in a private deployment
    dropped: dict[str, str]  # column -> reason
    notes: list[str]
    test_classes: list[str] | None = None  # those that the test rows hold; a coordinator of real sites must ask
    flipping_sites: list[str] = Field(default_factory=list)
    scaling_sites: list[str] = Field(default_factory=list)
    real_sites: bool = False  # no simulation dealt the rows
    injected: bool = False  # the attacks among the rows were made up, or some of them


class Data(Record):
    layout: str
    caveat: str
    origin: Origin
    rows: dict[str, dict[str, int]]  # part -> class -> rows
    set_aside: dict[str, int]  # class -> training rows beyond the cap, which `rows` does not count
    missing_values: int


class SiteResults(Record):
    name: str
    training_rows: dict[str, int]
    test_rows: int
    # Each score is None where there are too few rows.
    macro_f1: float | None  # the held-class F1: over the classes in its test rows
    accuracy: float | None
    sklearn_macro_f1: float | None = None  # over those and the predicted ones, each of which counts as 0
    false_alarm_rate: float | None = None
    detection_rate: float | None = None
    recall: dict[str, float] = Field(default_factory=dict)  # of each class in its test rows
    confusion: dict[str, dict[str, int]] = Field(default_factory=dict)  # true class -> predicted class -> rows


class PersonalScores(Record):
    """One of a site's three models, on its own test rows, and on attacks of which it has no training row."""

    site: str
    model: str  # shared, personal or local only
    held_class_f1: float | None
    accuracy: float | None
    false_alarm_rate: float | None
    unseen: list[str]
    unseen_recall: float | None  # the mean over those attacks
    unseen_detection_rate: float | None


class Attendance(Record):
    """Who took part in a stage."""

    exchanges: int
    answered: dict[str, int]  # site -> how many of them


class SharedNoise(Record):
    """What a run's `epsilon` rests on, if its sites each added a part of one noise."""

    cohort: int  # the fewest sites in any total
    colluders: int  # of them, that may be in league with the coordinator
    epsilon_without_trust: float  # from a site's own part alone


class Privacy(Record):
    masked: bool = False
    single_updates: bool = False  # the coordinator read each site's own updates, masking or not
    epsilon: float | None = None  # of the whole run, at each site; None without differential privacy
    delta: float | None = None
    unit: str = "one row"  # that epsilon protects
    shared: SharedNoise | None = None
    by_stage: dict[str, float] = Field(default_factory=dict)  # each on its own; together they cost less than their sum
    charges: list[Charge] = Field(default_factory=list)  # every release, for another accountant to check


class Summary(Record):
    format: Literal[1] = 1
    version: str
    scores: Scores  # of the delivered model, on the test rows
    features: Features
    exchanges: int
    seconds: dict[str, float]  # each stage, and "total"
    bytes_per_site: dict[str, int]  # the most that any site "sent" and "received"
    bytes_by_stage: dict[str, dict[str, int]] = Field(default_factory=dict)  # likewise
    stage_starts: dict[str, float] = Field(default_factory=dict)  # on the clock of the rounds' `seconds`
    personal: list[PersonalScores] = Field(default_factory=list)  # in a simulation
    privacy: Privacy = Privacy()
    notices: list[str]
    hardware: list[str]
    data: Data
    attendance: dict[str, Attendance]  # by stage
    sites: list[SiteResults]  # those whose policy allows it
    worst_site: SiteResults | None
    vote: VoteResult | None  # None when the features were fixed
    models: list[ModelResults]  # the first, then each retrained one

    @property
    def delivered(self) -> ModelResults:
        return next(model for model in self.models if model.delivered)

    @property
    def site_names(self) -> list[str]:
        """All that took part."""
        return sorted({name for stage in self.attendance.values() for name in stage.answered})
