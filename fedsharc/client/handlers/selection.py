"""A site's part in the vote."""

import numpy as np

from fedsharc.client.handlers import handles
from fedsharc.client.site import Site
from fedsharc.core.limits import MIN_ROWS
from fedsharc.core.records import Arrays
from fedsharc.selection.ballot import cast_ballot
from fedsharc.shared.messages.selection import Vote

_FEWEST_SAMPLES, _MOST_SAMPLES = 50, 300  # synthetic ones of each class


@handles(Vote)
def _vote(site: Site, question: Vote) -> Arrays:
    values, labels = site.values("train", question.features), site.labels("train", question.classes)
    own_rows, rng = np.bincount(labels, minlength=len(question.classes)), site.rng(question.seed)
    held = own_rows >= MIN_ROWS
    if question.mixtures and held.any():
        # A site judges its own classes, against synthetic samples of those that it lacks.
        samples = np.clip(own_rows.max() // 2, _FEWEST_SAMPLES, _MOST_SAMPLES)
        made_values, made_labels = question.mixtures.draw((samples * ~held).tolist(), rng)
        values, labels = np.vstack([values, made_values]), np.r_[labels, made_labels]
    ballot = cast_ballot(question.bins.codes(values), labels, len(held), question.rules, rng, values)
    voted = ballot.voted & held
    return {
        "weighted_shares": ballot.shares * (own_rows * voted)[:, None],
        "weights": own_rows * voted,
        "voters": voted,
        "confirmations": ballot.confirmed & voted.any(),
        "abstained": np.array([not voted.any()]),
    }
