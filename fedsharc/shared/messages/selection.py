"""Stage 2: the vote."""

from fedsharc.core.sums import Reply, Sum
from fedsharc.features.histograms import Bins
from fedsharc.features.mixtures import Mixtures
from fedsharc.selection.selector import Rules
from fedsharc.shared.messages.question import Question


class Vote(Question):
    """Each feature's share in each class's vote, weighted by the site's rows of that class."""

    message_type = "query.vote"
    consent = "vote"
    reusable = True
    classes: tuple[str, ...]  # the model's
    features: tuple[str, ...]
    bins: Bins
    mixtures: Mixtures | None  # for synthetic samples of the classes that a site lacks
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
