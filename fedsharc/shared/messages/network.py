"""Stages 3 and 5 for a network."""

from typing import Any

import numpy as np

from fedsharc.core.records import Arrays, Record, optional
from fedsharc.core.sums import Reply, Sum
from fedsharc.features.mixtures import Mixtures
from fedsharc.models.neural.local_work import LocalWork
from fedsharc.models.neural.network import Network
from fedsharc.shared.messages.question import MAX_LOSS, MAX_STEP, Disclosure, Question, newton_reply

OWN_SUM = "own "  # before the name of a strategy's own sum
MAX_MEAN = 64  # over a site's weighted rows, to which it cuts a gradient or a Hessian


class OwnLocal(Record):
    """For the `local` of a user's strategy."""

    strategy: str  # its identity
    params: dict[str, Any]
    rounds: int
    broadcast: Arrays
    sums: dict[str, tuple[int, ...]]  # their shapes


class _Round(Question):
    """The network is scored on the validation rows as it arrived, which saves an exchange each round."""

    training: str  # tells a training from the retraining after it
    classes: int
    network: Network
    work: LocalWork

    @property
    def opens_round(self) -> bool:
        return True

    @property
    def scores(self) -> dict[str, Sum]:
        losses = dict.fromkeys(("training_loss", "validation_loss"), Sum.of_reals(1, per_row=MAX_LOSS))
        return losses | {"validation_confusion": Sum.of_counts(self.classes, self.classes)}


class TrainNetwork(_Round):
    """The change that local training makes to the weights, times the site's weighted training rows."""

    message_type = "train.network"
    mixtures: Mixtures | None  # for rehearsal
    control: np.ndarray | None  # SCAFFOLD's shared control variate
    # Off under secure aggregation: a round that a site missed would differ from the others by exactly its counts.
    with_counts: bool = True
    seed: int
    round: int
    local: OwnLocal | None = optional(None)
    reach: float = optional(0.0)  # to which each weight's change is cut, so that 16 bits do; 0 for no limit

    @property
    def reply(self) -> Reply:
        weights, shapes = self.network.parameters, self.local.sums if self.local else {}
        own = {OWN_SUM + name: Sum.of_reals(*shape, per_row=MAX_STEP) for name, shape in shapes.items()}
        if self.network.buffers:
            own["buffer_change"] = Sum.of_reals(len(self.network.vector("buffers")), per_row=MAX_LOSS)
        return (
            self.scores
            | own
            | {
                "update": Sum.of_reals(
                    weights, per_row=MAX_STEP, mean_row=self.reach, fewest_bits=16 if self.reach else 64
                ),
                "control_change": Sum.of_reals(0 if self.control is None else weights, per_row=MAX_STEP),
                "weight": Sum.of_reals(1),
                "smote_skipped": Sum.of_counts(len(self.network.classes)),
            }
        )


class SingleUpdate(TrainNetwork, Disclosure):
    """A round of training under a robust strategy, which must compare the sites' updates."""

    message_type = "train.single_update"
    consent = "single_updates"


class Validate(_Round):
    """The round's scores alone, of all sites, where only some of them train."""

    message_type = "evaluate.round"
    seed: int

    @property
    def reply(self) -> Reply:
        return self.scores


class Gradient(_Round):
    """For FedSGD: the focal loss and its gradient over a sample of the training rows."""

    message_type = "train.gradient"
    sample_rates: tuple[float, ...]
    seed: int
    round: int

    @property
    def reply(self) -> Reply:
        return self.scores | {
            "gradient": Sum.of_reals(self.network.parameters, per_row=MAX_STEP, mean_row=MAX_MEAN, fewest_bits=32)
        }


class LastLayer(Question):
    """The log loss and its gradient in the last layer, and its Hessian from a sample of the rows."""

    message_type = "train.last_layer"
    network: Network
    class_weights: np.ndarray
    sample_rates: tuple[float, ...]
    with_hessian: bool

    @property
    def reply(self) -> Reply:
        reply = newton_reply(self.network.last_layer)
        size = reply["hessian"].shape[0] * self.with_hessian
        return {**reply, "hessian": Sum.of_reals(size, per_row=MAX_STEP, mean_row=MAX_MEAN, fewest_bits=32)}
