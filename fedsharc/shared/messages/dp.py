"""All stages of a private run."""

from typing import Self

import numpy as np
from pydantic import Field

from fedsharc.core.limits import MIN_CLIP_NORM
from fedsharc.core.records import Record
from fedsharc.core.sums import Reply, Sum
from fedsharc.evaluation.shap_values import SHAP_SUMS
from fedsharc.features.encoding import RankEncoding
from fedsharc.features.histograms import MISSING, Bins
from fedsharc.models.neural.network import Network
from fedsharc.models.trees.boosting import BoostedTrees
from fedsharc.models.trees.nodes import Trees
from fedsharc.models.trees.oblivious import ObliviousTrees, Splits
from fedsharc.privacy.accounting import Charge
from fedsharc.shared.messages.question import Inquiry, Release

MAX_Z_SCORE = 20


class NoisedCounts(Release):
    """Rows in each part and class."""

    message_type = "query.noised_counts"
    classes: int

    @property
    def reply(self) -> Reply:
        return {"rows": Sum.of_reals(len(self.parts), self.classes)}

    def fits(self, classes: int, columns: int) -> bool:
        return self.classes == classes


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

    def fits(self, classes: int, columns: int) -> bool:
        return len(self.grid) == columns and _rise(self.grid)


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

    def fits(self, classes: int, columns: int) -> bool:
        return _are_bins(self.bins, columns)


class NoisedCorrelations(Release):
    """For each class, the sum of the outer products of its rows' z-scores, each row scaled to a length of 1."""

    message_type = "query.noised_correlations"
    features: tuple[str, ...]
    classes: tuple[str, ...]  # the model's
    bins: Bins
    z_scores: np.ndarray  # [classes, features, bins], and last that of no value

    @property
    def reply(self) -> Reply:
        return {"products": Sum.of_reals(len(self.classes), len(self.features), len(self.features))}

    def fits(self, classes: int, columns: int) -> bool:
        if not _are_bins(self.bins, len(self.features)):
            return False
        shape = len(self.classes), len(self.features), self.bins.cuts.shape[1] + 2
        return self.z_scores.shape == shape and bool((np.abs(self.z_scores) <= MAX_Z_SCORE).all())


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

    def fits(self, classes: int, columns: int) -> bool:
        return _is_sound(self.network, len(self.thinning))


class NoisedLeaves(Release):
    """For each leaf of some oblivious trees, the sum of its rows' gradients and Hessians, bounded in length."""

    message_type = "train.noised_leaves"
    training: str
    features: tuple[str, ...]
    classes: tuple[str, ...]  # the model's
    bins: Bins
    class_weights: np.ndarray  # at most 1
    shortest: float = Field(ge=MIN_CLIP_NORM, le=1)
    splits: Splits
    # The model so far is named `after`. It is the one named `before`, where no name is no tree, and the `latest` trees.
    latest: ObliviousTrees | None
    before: str
    after: str

    @property
    def opens_round(self) -> bool:
        return True

    @property
    def sensitivity(self) -> float:
        return len(self.splits.columns) ** 0.5

    @property
    def reply(self) -> Reply:
        return {"sums": Sum.of_reals(len(self.splits.columns), self.splits.leaves, 2, len(self.classes))}

    def identity(self) -> str:
        return Release.identity(self.replace(latest=None, before=""))

    def for_a_trial(self) -> Self:
        return super().for_a_trial().replace(before="")

    def fits(self, classes: int, columns: int) -> bool:
        shape, weights = (len(self.features), len(self.classes)), self.class_weights
        is_weighed = weights.shape == shape[1:] and bool(((weights >= 0) & (weights <= 1)).all())
        are_sound = self.splits.fit(shape[0]) and (not self.latest or self.latest.are_sound(*shape))
        return is_weighed and are_sound and self.sample_rate == 1 and _are_bins(self.bins, shape[0])


class NoisedAlarms(Release):
    """The benign rows, by their probability of being benign: below each of the edges, and above the last."""

    message_type = "evaluate.noised_alarms"
    model: Network | BoostedTrees
    benign: str
    edges: np.ndarray

    @property
    def reply(self) -> Reply:
        return {"rows": Sum.of_reals(len(self.edges) + 1)}

    def fits(self, classes: int, columns: int) -> bool:
        return (
            self.benign in self.model.classes
            and _rise(self.edges[None])
            and _is_sound(self.model, len(self.model.classes))
        )


class NoisedExplanation(Release):
    """As `Explain`. A row's three vectors are clipped together to a length of 1."""

    message_type = "query.noised_explanation"
    consent = "explanations"
    model: Network | BoostedTrees
    background: np.ndarray
    thinning: tuple[float, ...]  # of the sample, for each of the model's classes

    @property
    def reply(self) -> Reply:
        shape = len(self.model.classes), len(self.model.features)
        return dict.fromkeys(SHAP_SUMS, Sum.of_reals(*shape))

    def fits(self, classes: int, columns: int) -> bool:
        return _is_sound(self.model, len(self.thinning))


class NoisedConfusions(Release):
    """The confusion matrix for each of several shifts of the logits."""

    message_type = "evaluate.noised_confusions"
    classes: int
    model: Network | BoostedTrees
    offsets: np.ndarray  # [shifts, the model's classes]
    occasion: str  # tells apart releases that are alike

    @property
    def sensitivity(self) -> float:
        return len(self.offsets) ** 0.5

    @property
    def reply(self) -> Reply:
        return {"confusions": Sum.of_reals(len(self.offsets), self.classes, self.classes)}

    def fits(self, classes: int, columns: int) -> bool:
        return self.classes == classes and _is_sound(self.model, len(self.model.classes))


class Spent(Record):
    """What a site's ledger holds for the run. It follows from the questions, and not from any row."""

    charges: tuple[Charge, ...]


class Spending(Inquiry):
    """On resuming a private run, whose sites may have paid for totals that it can no longer use."""

    message_type = "query.spending"
    answer = Spent
    # The identity of the next release, and its cost. It does not count if the site has answered it: a retry is free.
    next_release: str
    next_charges: tuple[Charge, ...]


def _are_bins(bins: Bins, features: int) -> bool:
    return _rise(bins.cuts) and len(bins.cuts) == features and bins.cuts.shape[1] < MISSING


def _is_sound(model: Network | BoostedTrees, classes: int) -> bool:
    if isinstance(model, BoostedTrees):
        # Oblivious trees alone, since any others could send the compiled loops to another row's values.
        start, features = model.start, len(model.features)
        is_plain = not (start.model or start.trees) and model.trees.fingerprint() == Trees.stumps(classes).fingerprint()
        is_whole = classes == len(model.classes) and start.intercepts.shape == model.offsets.shape == (classes,)
        are_sound = start.oblivious is not None and start.oblivious.are_sound(features, classes)
        return is_plain and is_whole and are_sound and _are_bins(model.bins, features)
    network = model
    is_whole = classes == len(network.classes) == network.architecture.classes
    return is_whole and (not isinstance(network.encoding, RankEncoding) or _rise(network.encoding.bins.cuts))


def _rise(edges: np.ndarray) -> bool:
    """NumPy starts each search where the last one ended, so on unsorted edges one row could move the others."""
    return edges.ndim == 2 and bool((edges[:, 1:] >= edges[:, :-1]).all())
