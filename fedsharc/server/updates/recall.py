"""Classes whose rows are gone, or nearly, come back as synthetic samples from the earlier run's mixtures."""

from dataclasses import replace

import numpy as np

from fedsharc.core.limits import MIN_ROWS
from fedsharc.features.histograms import distribution_of
from fedsharc.features.mixtures import Mixtures
from fedsharc.server.stages.survey import Survey
from fedsharc.server.updates.earlier_run import EarlierRun

_FADED = 0.25  # of the rows that a class would have if it had kept its share
_FEWEST_ROWS = 200  # that a recalled class counts as, unless it had fewer
_DRAWN_ROWS = 8000  # of each class, from which the histograms are rebuilt


def faded_classes(earlier: EarlierRun, survey: Survey) -> dict[str, int]:
    """Each with the rows that it should count as."""
    then, present = earlier.mixtures.distribution.class_rows, dict(zip(survey.classes, survey.class_rows, strict=True))
    now = np.array([present.get(name, 0) for name in earlier.model.classes])
    is_held = (now >= MIN_ROWS) & (then >= MIN_ROWS)
    expected = then * (np.median(now[is_held] / then[is_held]) if is_held.any() else 1)
    is_faded = (then >= MIN_ROWS) & (now < np.maximum(_FADED * expected, MIN_ROWS))
    rows = np.maximum(expected, np.minimum(then, _FEWEST_ROWS)).round().astype(int)
    return {earlier.model.classes[label]: int(rows[label]) for label in np.flatnonzero(is_faded)}


def classes_with(survey: Survey, faded: dict[str, int]) -> tuple[str, ...]:
    return tuple(name for name in survey.task_classes if name in faded or name in survey.classes)


def recall(earlier: EarlierRun, survey: Survey, present: Mixtures, faded: dict[str, int], seed: int) -> Mixtures:
    """Mixtures of the present and the faded classes, on common bins and over the survey's features."""
    rng, classes, old = np.random.default_rng(seed), classes_with(survey, faded), earlier.model.classes
    places = [
        earlier.mixtures.features.index(name) if name in earlier.mixtures.features else -1 for name in survey.features
    ]
    values, labels = present.draw([_DRAWN_ROWS * (name not in faded) for name in survey.classes], rng)
    labels = np.array([classes.index(name) for name in survey.classes])[labels]
    recalled, old_labels = earlier.mixtures.draw([_DRAWN_ROWS * (name in faded) for name in old], rng)
    # A column that the earlier run had no use for is taken to be as in its other classes.
    donors = values[np.isin(np.array(classes)[labels], old)]
    recalled = np.where(
        np.array(places) < 0, rng.choice(donors if len(donors) else values, len(recalled)), recalled[:, places]
    )
    rows = dict(zip(survey.classes, survey.class_rows.tolist(), strict=True)) | faded
    by_class = dict(zip(survey.classes, present.by_class, strict=True)) | {
        name: mixture.placed(places)
        for name, mixture in zip(old, earlier.mixtures.by_class, strict=True)
        if mixture and name in faded
    }
    distribution = distribution_of(
        np.vstack([values, recalled]),
        np.append(labels, [classes.index(old[label]) for label in old_labels]),
        np.array([rows[name] for name in classes]),
        [place for place, name in enumerate(survey.features) if name in survey.layout.categorical],
    )
    return Mixtures(features=survey.features, distribution=distribution, by_class=[by_class[name] for name in classes])


def with_recalled(survey: Survey, mixtures: Mixtures, faded: dict[str, int]) -> Survey:
    """For the stages after training, which need a description of every class of the model."""
    classes, distribution = classes_with(survey, faded), mixtures.distribution
    return replace(
        survey, classes=classes, distribution=distribution, counted=distribution, set_aside=np.zeros(len(classes), int)
    )
