"""Everything that can leave a site.

A site answers a `Question` with the int64 arrays that its `reply` lists, and the coordinator uses only
their totals. Every site answers for every class, with zeros where it has none. The exceptions come last:
`Disclosure`s, whose replies the coordinator reads one by one and which are never masked; the greeting; and the
`Inquiry`s, whose replies hold keys or a site's state. In place of a reply, a site may send a fixed sentence.

In a private run, the only questions about rows are the `Release`s.

"Classes" are all those of the task; a model's classes are those that have training rows somewhere.
"""

from abc import abstractmethod
from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from fedsharc.core.hardware import Hardware
from fedsharc.core.limits import MIN_CLIP_NORM
from fedsharc.core.records import Record
from fedsharc.core.sums import Reply, Sum
from fedsharc.data.categories import CODES
from fedsharc.data.layouts.layout import Layout
from fedsharc.data.split import PARTS, Part
from fedsharc.evaluation.metrics import tally_reply
from fedsharc.features.encoding import RankEncoding
from fedsharc.features.histograms import Bins
from fedsharc.features.mixtures import Mixture, Mixtures
from fedsharc.models.folder import Bundle
from fedsharc.models.neural.local_work import LocalWork
from fedsharc.models.neural.network import Network
from fedsharc.models.spec import Model
from fedsharc.models.trees.binned_rows import Binning
from fedsharc.models.trees.boosting import Start
from fedsharc.models.trees.linear import Linear
from fedsharc.models.trees.nodes import UNIT, Trees, bin_starts
from fedsharc.privacy.accounting import Budget, Charge
from fedsharc.selection.rules import Rules

_MAX_STEP = 2**10  # of one weight in one round; anything larger has diverged
_MAX_LOSS = 2**14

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


class _SurveyQuestion(Question):
    reusable = True

    @property
    def builds_on_the_last(self) -> bool:
        return True


class Headcount(Question):
    """For real sites: their training rows before the cap, and counts of what could make the scores mislead."""

    message_type = "query.headcount"
    classes: int

    @property
    def reply(self) -> Reply:
        counts = ("lines_left_out", "test_rows_in_training")
        return {"training_rows": Sum.of_counts(self.classes)} | dict.fromkeys(counts, Sum.of_counts(1))


class Census(_SurveyQuestion):
    """Rows in each part and class, those beyond the cap, and the training rows in which two columns differ."""

    message_type = "query.census"
    classes: int
    columns: int

    @property
    def reply(self) -> Reply:
        return {
            "rows": Sum.of_counts(len(PARTS), self.classes),
            "set_aside": Sum.of_counts(self.classes),
            "differences": Sum.of_counts(self.columns, self.columns),
        }


class Histograms(_SurveyQuestion):
    """Training rows of each class in each cell of the grid. Zeros for a class that is not asked for."""

    message_type = "query.histograms"
    asked: np.ndarray  # bool [classes]: those with enough pooled rows that a histogram is not the rows
    grid: np.ndarray  # [columns, edges]

    @property
    def reply(self) -> Reply:
        return {"counts": Sum.of_counts(len(self.asked), *self.grid.shape)}


class Categories(_SurveyQuestion):
    """Training rows of each class with each code of the categorical columns. No value's name is sent."""

    message_type = "query.categories"
    asked: np.ndarray  # as for the histograms
    columns: tuple[str, ...]

    @property
    def reply(self) -> Reply:
        return {"counts": Sum.of_counts(len(self.asked), len(self.columns), CODES + 1)}


class Moments(_SurveyQuestion):
    """Sums of the training values and of their squares, after scaling each column into [-1, 1]."""

    message_type = "query.moments"
    asked: np.ndarray  # the classes whose histograms gave the span
    centre: np.ndarray  # [columns]
    radius: np.ndarray

    @property
    def reply(self) -> Reply:
        columns = len(self.centre)
        return {"rows": Sum.of_counts(columns), "sum": Sum.of_reals(columns), "squares": Sum.of_reals(columns)}


class MixtureStep(Question):
    """For each component of each class's mixture: its share of the rows, their sum and their outer products."""

    message_type = "query.mixtures"
    consent = "mixtures"
    reusable = True
    classes: tuple[str, ...]  # the model's
    features: tuple[str, ...]
    encoding: RankEncoding
    by_class: tuple[Mixture | None, ...]
    sample_rates: tuple[float, ...]

    @property
    def reply(self) -> Reply:
        reply, features = {}, len(self.features)
        for label, mixture in enumerate(self.by_class):
            for name, shape in (("rows", ()), ("first", (features,)), ("second", (features, features))):
                reply[f"{name} {label}"] = Sum.of_reals(len(mixture.weights) if mixture else 0, *shape)
        return reply


class Vote(Question):
    """Each feature's share in each class's vote, weighted by the site's rows of that class."""

    message_type = "query.vote"
    consent = "vote"
    reusable = True
    classes: tuple[str, ...]  # the model's
    features: tuple[str, ...]
    bins: Bins
    mixtures: Mixtures | None  # for stand-ins of the classes that a site lacks
    rules: Rules
    seed: int

    @property
    def reply(self) -> Reply:
        return {
            "weighted_shares": Sum.of_reals(len(self.classes), len(self.features)),
            "weights": Sum.of_counts(len(self.classes)),
            "voters": Sum.of_counts(len(self.classes)),
            "confirmations": Sum.of_counts(len(self.features)),
            "abstained": Sum.of_counts(1),
        }


class TrainNetwork(Question):
    """The change that local training makes to the weights, times the site's weighted training rows.

    The network is scored on the validation rows as it arrived, which saves an exchange each round.
    """

    message_type = "train.network"
    training: str  # tells a training from the retraining after it
    classes: int
    network: Network
    work: LocalWork
    mixtures: Mixtures | None  # for rehearsal
    control: np.ndarray | None  # SCAFFOLD's shared control variate
    # Off under masking: a round that a site missed would differ from the others by exactly its counts.
    with_counts: bool = True
    seed: int
    round: int

    @property
    def opens_round(self) -> bool:
        return True

    @property
    def reply(self) -> Reply:
        weights = self.network.parameters
        return {
            "update": Sum.of_reals(weights, per_row=_MAX_STEP),
            "control_change": Sum.of_reals(0 if self.control is None else weights, per_row=_MAX_STEP),
            "weight": Sum.of_reals(1),
            "training_loss": Sum.of_reals(1, per_row=_MAX_LOSS),
            "validation_loss": Sum.of_reals(1, per_row=_MAX_LOSS),
            "validation_confusion": Sum.of_counts(self.classes, self.classes),
            "smote_skipped": Sum.of_counts(len(self.network.classes)),
        }


class Gradient(Question):
    """The focal loss and its gradient over a sample of the training rows, and the validation scores as in a round."""

    message_type = "train.gradient"
    training: str
    classes: int
    network: Network
    work: LocalWork
    sample_rates: tuple[float, ...]
    seed: int
    round: int

    @property
    def opens_round(self) -> bool:
        return True

    @property
    def reply(self) -> Reply:
        return {
            "gradient": Sum.of_reals(self.network.parameters, per_row=_MAX_STEP),
            "training_loss": Sum.of_reals(1, per_row=_MAX_LOSS),
            "validation_loss": Sum.of_reals(1, per_row=_MAX_LOSS),
            "validation_confusion": Sum.of_counts(self.classes, self.classes),
        }


class LastLayer(Question):
    """The log loss and its gradient in the last layer, and its Hessian from a sample of the rows."""

    message_type = "train.last_layer"
    network: Network
    class_weights: np.ndarray
    sample_rates: tuple[float, ...]

    @property
    def reply(self) -> Reply:
        return _newton_reply(self.network.last_layer)


class LinearStep(Question):
    """The same for a linear classifier."""

    message_type = "train.linear"
    binning: Binning
    linear: Linear
    class_weights: np.ndarray

    @property
    def reply(self) -> Reply:
        return _newton_reply(self.linear.layer)


def _newton_reply(layer: np.ndarray) -> Reply:
    return {
        "loss": Sum.of_reals(1, per_row=_MAX_LOSS),
        "gradient": Sum.of_reals(*layer.shape, per_row=_MAX_STEP),
        "hessian": Sum.of_reals(layer.size * (layer.size + 1) // 2, per_row=_MAX_STEP),
    }


class _Growing(Question):
    consent = "trees"
    binning: Binning
    growing: Trees
    asked: np.ndarray  # leaves of `growing`
    columns: np.ndarray  # indices into the features

    @property
    def opens_round(self) -> bool:
        return len(self.growing.feature) == len(self.growing.roots) and self.asked[0] == 0

    @property
    def builds_on_the_last(self) -> bool:
        return not self.opens_round

    @property
    def starts(self) -> np.ndarray:
        return bin_starts(self.binning.bins.sizes[self.columns.ravel()])


class GrowForest(_Growing):
    """For some leaves: the rows, and those of each class, in each bin of the leaf's own columns."""

    message_type = "train.forest"
    is_bagged: bool  # each tree counts a row a Poisson number of times, by its hash

    @property
    def reply(self) -> Reply:
        return {"counts": Sum.of_counts(int(self.starts[-1]), 1 + len(self.binning.classes))}


class GrowLevel(_Growing):
    """For some leaves of boosted trees: rows, Hessians and gradients in each bin of each column.

    The question that opens a round brings the last round's trees, and also asks for the losses and the
    validation confusion matrix.
    """

    message_type = "train.trees"
    training: str
    classes: int
    class_weights: np.ndarray
    round: int
    start: Start | None  # in the first question, and for a site that is behind
    finished: tuple[Trees, ...]  # those of the latest rounds; of all, for a site that is behind

    def identity(self) -> str:
        return self.replace(start=None, finished=()).fingerprint()

    @property
    def reply(self) -> Reply:
        # Sites round each row to integers themselves, so these need no further scale.
        return {
            "histograms": Sum((len(self.asked), int(self.starts[-1]), 3), per_row=UNIT),
            "losses": Sum((2,), per_row=UNIT * _MAX_STEP),
            "validation_confusion": Sum.of_counts(self.classes, self.classes),
        }


class ShiftedScores(Question):
    """The validation confusion matrix for each of several shifts of the logits."""

    message_type = "evaluate.shifts"
    classes: int
    model: Model
    offsets: np.ndarray  # [shifts, the model's classes]

    @property
    def reply(self) -> Reply:
        return {"confusions": Sum.of_counts(len(self.offsets), self.classes, self.classes)}


class Explain(Question):
    """Sums of SHAP values over a sample of the training rows, by the row's true class."""

    message_type = "query.explain"
    consent = "explanations"
    model: Model
    background: np.ndarray  # made-up rows [rows, features], drawn from the pooled histograms
    sample_rates: tuple[float, ...]  # for each of the model's classes
    seed: int

    @property
    def reply(self) -> Reply:
        shape = len(self.model.classes), len(self.model.features)
        return {
            "rows": Sum.of_counts(shape[0]),
            "absolute_all_outputs": Sum.of_reals(*shape, per_row=64),
            "absolute_own_output": Sum.of_reals(*shape, per_row=64),
            "signed_own_output": Sum.of_reals(*shape, per_row=64),
        }


class Evaluate(Question):
    """The confusion matrix, binned scores and squared error of a model on one part of the rows."""

    message_type = "evaluate.model"
    classes: int
    model: Model
    part: Part

    @property
    def reply(self) -> Reply:
        return tally_reply(self.classes)


class Release(Question):
    """A question of a private run. The site adds Gaussian noise to each number, and charges its ledger."""

    budget: Budget  # of the whole run
    noise: float = Field(gt=0)  # the standard deviation, in units of the sensitivity
    parts: tuple[Part, ...] = ("train",)  # whose rows it reads
    sample_rate: float = Field(1.0, gt=0, le=1)  # of a Poisson sample that the site draws in secret

    @property
    def sensitivity(self) -> float:
        """The most that adding or removing one row can move the whole reply, in Euclidean length."""
        return 1.0


class NoisedCounts(Release):
    """Rows in each part and class."""

    message_type = "query.noised_counts"
    classes: int

    @property
    def reply(self) -> Reply:
        return {"rows": Sum.of_reals(len(self.parts), self.classes)}


class NoisedCells(Release):
    """Rows in each cell of a fixed grid, all classes together."""

    message_type = "query.noised_cells"
    grid: np.ndarray  # [columns, edges]

    @property
    def sensitivity(self) -> float:
        return len(self.grid) ** 0.5

    @property
    def reply(self) -> Reply:
        return {"counts": Sum.of_reals(*self.grid.shape)}


class NoisedHistograms(Release):
    """Rows of each of the model's classes in each bin, and last those with no value."""

    message_type = "query.noised_histograms"
    classes: tuple[str, ...]
    bins: Bins

    @property
    def sensitivity(self) -> float:
        return len(self.bins.cuts) ** 0.5

    @property
    def reply(self) -> Reply:
        return {"counts": Sum.of_reals(len(self.classes), len(self.bins.cuts), self.bins.cuts.shape[1] + 2)}


class NoisedGradient(Release):
    """The sum of the sampled rows' gradients, each clipped and divided by the clipping norm."""

    message_type = "train.noised_gradient"
    training: str
    round: int
    network: Network
    thinning: tuple[float, ...]  # of the sample, for each of the model's classes
    logit_offsets: np.ndarray
    focal_gamma: float
    clip_norm: float = Field(ge=MIN_CLIP_NORM)

    @property
    def opens_round(self) -> bool:
        return True

    @property
    def reply(self) -> Reply:
        return {"gradient": Sum.of_reals(self.network.parameters)}


class NoisedExplanation(Release):
    """As `Explain`. A row's three vectors are clipped together to a length of 1."""

    message_type = "query.noised_explanation"
    consent = "explanations"
    model: Network
    background: np.ndarray
    thinning: tuple[float, ...]  # of the sample, for each of the model's classes

    @property
    def reply(self) -> Reply:
        shape = len(self.model.classes), len(self.model.features)
        return dict.fromkeys(("absolute_all_outputs", "absolute_own_output", "signed_own_output"), Sum.of_reals(*shape))


class NoisedConfusions(Release):
    """The confusion matrix for each of several shifts of the logits."""

    message_type = "evaluate.noised_confusions"
    classes: int
    model: Network
    offsets: np.ndarray  # [shifts, the model's classes]
    occasion: str  # tells apart releases that are alike

    @property
    def sensitivity(self) -> float:
        return len(self.offsets) ** 0.5

    @property
    def reply(self) -> Reply:
        return {"confusions": Sum.of_reals(len(self.offsets), self.classes, self.classes)}


class Disclosure(Question):
    """A question whose replies are read one site at a time."""


class SiteScores(Disclosure):
    """The site's own class counts and test confusion matrix, for the report's panels on sites."""

    message_type = "evaluate.site"
    consent = "own_scores"
    classes: int
    model: Model

    @property
    def reply(self) -> Reply:
        return {"training_rows": Sum.of_counts(self.classes), "confusion": Sum.of_counts(self.classes, self.classes)}


class SingleUpdate(TrainNetwork, Disclosure):
    """A round of training under a robust strategy, which must compare the sites' updates."""

    message_type = "train.single_update"
    consent = "single_updates"


class SiteInfo(Record):
    """A site's first message. Its classes are those of the task, not those that it holds."""

    message_type: ClassVar[str] = "query.greeting"
    site: str
    version: str
    layout: Layout
    columns: tuple[str, ...]
    classes: tuple[str, ...]
    hardware: Hardware
    refuses: tuple[Consent, ...] = ()  # as its policy stands now
    has_test_files: bool = False
    synthetic: bool = False
    samples_rows: bool = False  # it trains on a secret sample in this run


class Identity(Record):
    public_key: str  # in a deployment, the one that it was enrolled with
    smallest_cohort: int


class Offer(Record):
    """A mask key for one question, signed, and for each peer a sealed share of its seed."""

    mask_key: str
    signature: str
    shares: dict[str, str]


class OwnSeedShares(Record):
    """It goes with a masked reply. For each peer, a sealed share of the seed of the site's own mask."""

    shares: dict[str, str]


class Unmasking(Record):
    own_seed: str | None  # if its reply is in the total
    shares: dict[str, str]  # for each site of the cohort: of its own seed if it answered, else of its key's seed
    offer: Offer  # for the next question


class Receipt(Record):
    """Whether a delivered model went live, or why it waits. A site that guards its rows by privacy does not say."""

    outcome: Literal["live", "cannot alert", "scores lower", "not compared", "untold"]


class Spent(Record):
    """What a site's ledger holds for the run. It follows from the questions, and not from any row."""

    charges: tuple[Charge, ...]


class Inquiry(Question):
    """Its reply is a record of the kind `answer`."""

    answer: ClassVar[type[Record]]

    @property
    def reply(self) -> Reply:
        return {}


class Deliver(Inquiry):
    """For real sites: the finished model, which each one stores."""

    message_type = "query.deliver"
    answer = Receipt
    bundle: Bundle


class Spending(Inquiry):
    """On resuming a private run, whose sites may have paid for totals that it can no longer use."""

    message_type = "query.spending"
    answer = Spent
    # The identity of the next release, and its cost. It does not count if the site has answered it: a retry is free.
    next_release: str
    next_charges: tuple[Charge, ...]


class Handshake(Inquiry):
    """A step of masking."""


class Introduce(Handshake):
    message_type = "query.introduce"
    answer = Identity


class MakeOffer(Handshake):
    message_type = "query.offer"
    answer = Offer
    peers: dict[str, str]  # site -> its public key


class MaskWith(Record):
    """It goes with a question whose reply is to be masked."""

    peers: dict[str, str]
    mask_keys: dict[str, str]  # of the sites that are asked
    signatures: dict[str, str]


class Unmask(Handshake):
    message_type = "query.unmask"
    answer = Unmasking
    peers: dict[str, str]
    question: str  # its identity
    step: str  # its place in the run, which stays the same if it is asked again in another form
    mask_keys: dict[str, str]
    answered: tuple[str, ...]
    shares: dict[str, dict[str, str]]  # sender -> peer -> sealed share


QUESTIONS: tuple[type[Question], ...] = (
    Headcount,
    Census,
    Histograms,
    Categories,
    Moments,
    MixtureStep,
    Vote,
    TrainNetwork,
    Gradient,
    LastLayer,
    LinearStep,
    GrowForest,
    GrowLevel,
    ShiftedScores,
    Explain,
    Evaluate,
    NoisedCounts,
    NoisedCells,
    NoisedHistograms,
    NoisedGradient,
    NoisedExplanation,
    NoisedConfusions,
    SiteScores,
    SingleUpdate,
    Deliver,
    Spending,
    Introduce,
    MakeOffer,
    Unmask,
)
