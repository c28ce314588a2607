"""A site's part in the survey."""

import numpy as np

from fedsharc.client.handlers import handles
from fedsharc.client.secret_sample import SHARE
from fedsharc.client.site import Site
from fedsharc.core import sums
from fedsharc.core.records import Arrays
from fedsharc.data.split import PARTS
from fedsharc.features.cell_loops import count_differences
from fedsharc.features.histograms import count_categories, count_cells
from fedsharc.features.mixtures import expect
from fedsharc.shared.messages.survey import Categories, Census, Histograms, MixtureStep, Moments

_MIXTURE_SALT = 3


@handles(Census)
def _census(site: Site, question: Census) -> Arrays:
    # Compared as bits, so that two missing values are equal.
    bits = np.ascontiguousarray(site.rows.train.values.T).view(np.uint32)
    return {
        "rows": np.stack([np.bincount(site.rows[part].labels, minlength=question.classes) for part in PARTS]),
        "set_aside": np.broadcast_to(site.rows.set_aside, question.classes),
        "differences": count_differences(bits),
    }


@handles(Histograms)
def _histograms(site: Site, question: Histograms) -> Arrays:
    rows = site.rows.train.take(question.asked[site.rows.train.labels])
    return {"counts": count_cells(rows.values, rows.labels, len(question.asked), question.grid)}


@handles(Categories)
def _categories(site: Site, question: Categories) -> Arrays:
    asked = question.asked[site.rows.train.labels]
    codes, labels = site.values("train", question.columns)[asked], site.rows.train.labels[asked]
    return {"counts": count_categories(codes, labels, len(question.asked))}


@handles(Moments)
def _moments(site: Site, question: Moments) -> Arrays:
    scaled = (site.rows.train.values[question.asked[site.rows.train.labels]] - question.centre) / question.radius
    return {
        "rows": np.isfinite(scaled).sum(axis=0),
        "sum": np.nansum(scaled, axis=0),
        "squares": np.nansum(scaled**2, axis=0),
    }


@handles(MixtureStep)
def _mixture_step(site: Site, question: MixtureStep) -> Arrays:
    def sampled() -> list[np.ndarray]:
        # Of the very rows in the histograms, these sums would give away those of the sites that refuse them.
        share, salts = (SHARE, site.secret_sample.salts) if site.secret_sample else (1.0, ())
        rates = [share * rate for rate in question.sample_rates]
        sample = site.sample(question.classes, rates, _MIXTURE_SALT, *salts, at_least=site.fewest_rows)
        ranks = question.encoding.apply(site.values("train", question.features)[sample])
        labels = site.labels("train", question.classes)[sample]
        return [ranks[labels == label] for label in range(len(question.classes))]

    key = question.classes, question.features, question.sample_rates, question.encoding.cache_key
    reply, triangle = sums.zeros(question.reply), np.flatnonzero(~np.tri(len(question.features), k=-1, dtype=bool))
    for label, (mixture, ranks) in enumerate(zip(question.by_class, site.keep("ranks", key, sampled), strict=True)):
        if mixture and len(ranks):
            totals = expect(mixture, ranks, site.fewest_rows)
            totals["second"] = totals["second"].reshape(len(mixture.weights), -1).take(triangle, axis=1)
            reply |= {f"{name} {label}": total for name, total in totals.items()}
    return reply
