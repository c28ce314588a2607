"""Mutual information with the label, by scikit-learn."""

from sklearn.feature_selection import mutual_info_classif

from fedsharc.selection.selector import Ranking, Sample, Selector

_LEVELS = 16  # with all 255 bins, a column's information would mostly be its number of bins


def information_gain(sample: Sample) -> Ranking:
    levels = sample.codes.astype(int) * _LEVELS // (sample.codes.max(axis=0).astype(int) + 1)
    return Ranking.by_importance(mutual_info_classif(levels, sample.labels, discrete_features=True))


selector = Selector(information_gain, "ranked the features by their information gain")
