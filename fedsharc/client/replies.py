"""A site's one way out. Every reply is encoded, noised and charged if the run is private, and masked if asked."""

import logging
from collections.abc import Callable

from fedsharc.client.handlers import handle
from fedsharc.client.ledger import Ledger
from fedsharc.client.releases import release
from fedsharc.client.secure_aggregation import SecureAggregationClient
from fedsharc.client.site import Site
from fedsharc.core import rings, sums
from fedsharc.core.errors import BehindError, OwnCodeError, RunError
from fedsharc.core.records import Arrays
from fedsharc.shared.envelope import Envelope
from fedsharc.shared.messages.dp import Spending
from fedsharc.shared.messages.question import Question, Release
from fedsharc.shared.messages.secure_aggregation import Handshake, MaskWith


def respond(
    question: Question,
    asked: Envelope,
    ledger: Ledger,
    aggregator: Callable[[], SecureAggregationClient],
    unmasked: Callable[[], Envelope],
) -> Envelope:
    if isinstance(question, Spending):
        return Envelope.of(ledger.statement(question))
    if isinstance(question, Handshake):
        return aggregator().shake(question)
    wire = rings.rings_for(question.reply, rings.Pool(**asked.pool) if asked.pool else None)

    def narrowed() -> Envelope:
        try:
            return plain if (plain := unmasked()).fault else plain.replace(arrays=rings.narrow(wire, plain.arrays))
        except RunError as error:
            return Envelope(fault="failed", reason=str(error))

    return aggregator().masked(question, wire, MaskWith(**asked.masking), narrowed) if asked.masking else narrowed()


def reply_to(site: Site, question: Question, ledger: Ledger, is_real: bool = False) -> Envelope:
    """Not yet masked."""
    try:
        if isinstance(question, Release):
            return Envelope(arrays=release(site, question, ledger))
        return Envelope(arrays=answer(site, question))
    except RunError as error:
        if is_real and isinstance(error, OwnCodeError):
            logging.getLogger(__name__).exception("Could not answer %s.", question.message_type)
            return Envelope(fault="failed", reason=error.without_details)
        return Envelope(fault="behind" if isinstance(error, BehindError) else "failed", reason=str(error))


def answer(site: Site, question: Question) -> Arrays:
    """The exact reply, checked and in fixed point."""
    return sums.encode(question.reply, site.outgoing(handle(site, question)))
