"""The ANOVA F-score, by scikit-learn."""

import numpy as np
from sklearn.feature_selection import f_classif

from fedsharc.selection.selector import Ranking, Sample, Selector


def univariate(sample: Sample) -> Ranking:
    """The logarithm keeps one column from taking a site's whole vote."""
    varies, scores = np.ptp(sample.codes, axis=0) > 0, np.zeros(sample.codes.shape[1])
    with np.errstate(divide="ignore"):
        scores[varies] = f_classif(sample.codes[:, varies].astype(np.float64), sample.labels)[0]
    return Ranking.by_importance(np.log1p(np.abs(scores).clip(max=1e12)))


selector = Selector(univariate, "ranked the features by their ANOVA F-score")
