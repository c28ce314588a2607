"""All stages of a private run."""

import numpy as np
from pydantic import Field

from fedsharc.core.limits import MIN_CLIP_NORM
from fedsharc.core.records import Record
from fedsharc.core.sums import Reply, Sum
from fedsharc.evaluation.shap_values import SHAP_SUMS
from fedsharc.features.encoding import RankEncoding
from fedsharc.features.histograms import MISSING, Bins
from fedsharc.models.neural.network import Network
from fedsharc.privacy.accounting import Charge
from fedsharc.shared.messages.question import Inquiry, Release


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
        return len(self.bins.cuts) == columns and _rise(self.bins.cuts) and self.bins.cuts.shape[1] < MISSING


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
        return dict.fromkeys(SHAP_SUMS, Sum.of_reals(*shape))

    def fits(self, classes: int, columns: int) -> bool:
        return _is_sound(self.model, len(self.thinning))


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


def _is_sound(network: Network, classes: int) -> bool:
    is_whole = classes == len(network.classes) == network.architecture.classes
    return is_whole and (not isinstance(network.encoding, RankEncoding) or _rise(network.encoding.bins.cuts))


def _rise(edges: np.ndarray) -> bool:
    """NumPy starts each search where the last one ended, so on unsorted edges one row could move the others."""
    return edges.ndim == 2 and bool((edges[:, 1:] >= edges[:, :-1]).all())
