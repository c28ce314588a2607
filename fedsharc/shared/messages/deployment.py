"""What only real sites are asked."""

from typing import Literal

from fedsharc.core.records import Record, optional
from fedsharc.core.sums import Reply, Sum
from fedsharc.models.folder import Bundle
from fedsharc.models.neural.local_work import Personalisation
from fedsharc.shared.messages.question import Inquiry, Question


class Headcount(Question):
    """For real sites: their training rows before the cap, and counts of what could make the scores mislead."""

    message_type = "query.headcount"
    classes: int

    @property
    def reply(self) -> Reply:
        counts = ("lines_left_out", "test_rows_in_training")
        return {"training_rows": Sum.of_counts(self.classes)} | dict.fromkeys(counts, Sum.of_counts(1))


class Receipt(Record):
    """Whether a delivered model went live, or why it waits. A site that guards its rows by privacy does not say."""

    outcome: Literal["live", "cannot alert", "scores lower", "older", "not compared", "untold"]


class Deliver(Inquiry):
    """For real sites: the finished model, which each one stores."""

    message_type = "query.deliver"
    answer = Receipt
    bundle: Bundle
    personalise: Personalisation | None = optional(None)
