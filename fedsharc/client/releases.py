"""How any reply of a private run leaves a site: checked, noised and charged to its ledger."""

import math
from dataclasses import replace

import numpy as np

from fedsharc.client.handlers import handle
from fedsharc.client.ledger import Ledger
from fedsharc.client.site import Site
from fedsharc.core import sums
from fedsharc.core.errors import RunError
from fedsharc.core.limits import MAX_ROWS
from fedsharc.core.records import Arrays
from fedsharc.data.readers.categories import CODES
from fedsharc.data.split import PARTS, Rows, Split
from fedsharc.privacy import noise
from fedsharc.shared.messages.question import Release

# Of a deviation, in units. Between them, a sum of discrete Gaussians is one too, and cannot overflow.
_FINEST, _COARSEST = 2**10, 2**55
_MISFIT = "the release does not fit its parts, classes or columns"


def release(site: Site, question: Release, ledger: Ledger) -> Arrays:
    if (earlier := ledger.earlier_reply(question)) is not None:
        return earlier
    if ledger.lifetime:
        _try_on_made_up_rows(site, question)
    ledger.charge(question, reply := noised(question, exact(site, question)))
    return reply


def noised(question: Release, values: Arrays) -> Arrays:
    """In fixed point, with this site's noise or its part of the shared one."""
    # Cut off, since an error for a value out of bounds would tell of it without a charge.
    encoded = sums.encode(
        question.reply, {name: value.clip(-MAX_ROWS / 2, MAX_ROWS / 2) for name, value in values.items()}
    )
    rounding, reply = math.sqrt(sum(value.size for value in encoded.values())), {}
    for name, expected in question.reply.items():
        # Rounding to fixed point lets a row move each number by one unit more.
        deviation = question.noise * (question.sensitivity * expected.scale + rounding) / math.sqrt(question.shared_by)
        if not _FINEST < deviation < _COARSEST:
            raise RunError(_MISFIT)
        drawn = noise.discrete_gaussian(deviation, encoded[name].size).reshape(expected.shape)
        reply[name] = (encoded[name] + drawn).clip(-expected.bound, expected.bound)
    return reply


def exact(site: Site, question: Release) -> Arrays:
    """Before the noise. The rows are chosen here alone, so that they are the ones that the ledger is charged for."""
    parts = question.parts
    if len(set(parts) & set(PARTS)) < len(parts) or not question.fits(len(site.classes), len(site.columns)):
        raise RunError(_MISFIT)
    samples = [site.rows[part] for part in parts]
    if question.sample_rate < 1:
        samples = [rows.take(noise.uniform(len(rows)) < question.sample_rate) for rows in samples]
    return handle(site, question, *samples)


def _try_on_made_up_rows(site: Site, question: Release) -> None:
    """A question that some rows or some number of them would fail must fail whatever the site holds."""
    is_category, most = np.isin(site.columns, list(site.layout.categorical)), np.finfo(np.float32).max
    codes, numbers = np.array([[np.nan, 0, CODES - 1], [np.nan, -most, most]], np.float32)
    values = np.where(is_category, codes[:, None], numbers[:, None])
    labels = np.arange(len(site.classes)).repeat(len(values))
    rows = Rows(np.tile(values, (len(site.classes), 1)), labels, np.zeros(len(labels), np.uint64))
    whole = question.for_a_trial()
    try:
        for tried in (rows, Rows.join([rows, rows]), rows.take(slice(0))):
            with np.errstate(all="ignore"):
                sums.encode(question.reply, exact(replace(site, rows=Split(tried, tried, tried), _kept={}), whole))
    except Exception as error:
        raise RunError(_MISFIT) from error
