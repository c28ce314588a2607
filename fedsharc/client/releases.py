"""How any reply of a private run leaves a site: checked, noised and charged to its ledger."""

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

_MISFIT = "the release does not fit its parts, classes or columns"


def release(site: Site, question: Release, ledger: Ledger) -> Arrays:
    if (earlier := ledger.earlier_reply(question)) is not None:
        return earlier
    if ledger.lifetime:
        _try_on_made_up_rows(site, question)
    deviation = question.noise * question.sensitivity
    noised = {
        # Cut off, since an error for a value out of bounds would tell of it without a charge.
        name: (value + deviation * noise.gaussian(*value.shape)).clip(-MAX_ROWS, MAX_ROWS)
        for name, value in exact(site, question).items()
    }
    ledger.charge(question, reply := sums.encode(question.reply, noised))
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
    whole = question.replace(sample_rate=1.0)
    if hasattr(question, "thinning"):
        whole = whole.replace(thinning=(1.0,) * len(question.thinning))
    try:
        for tried in (rows, Rows.join([rows, rows]), rows.take(slice(0))):
            with np.errstate(all="ignore"):
                sums.encode(question.reply, exact(replace(site, rows=Split(tried, tried, tried)), whole))
    except Exception as error:
        raise RunError(_MISFIT) from error
