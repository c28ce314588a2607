"""Our grower with all rows at one site, beside LightGBM with as many trees, levels and bins."""

from collections.abc import Iterator
from functools import partial

from joblib import cpu_count
from lightgbm import LGBMClassifier
from sklearn.metrics import f1_score

from benchmarks.measuring import in_turns, quickest
from benchmarks.speed.rows import Compared, Files, dealt, pooled
from fedsharc.core.hardware import Hardware
from fedsharc.core.limits import MIN_ROWS
from fedsharc.server.stages.state import RunState
from fedsharc.server.stages.survey import take_survey
from fedsharc.server.training.boosting import MIN_GAIN, train_boosting
from fedsharc.simulations.engines.local_engine import local_federation

_SIZE = {"model": "boosting", "sites": 1, "patience": 0, "shift_logits": False}


def compare(files: Files) -> Iterator[Compared]:
    """LightGBM's default is no least gain. With ours it grows smaller trees, and so is quicker."""
    *peers, own = in_turns((partial(_lightgbm, 0), partial(_lightgbm, MIN_GAIN), _own), files)
    for work, peer in zip(("boosting, pooled rows", "the same, at equal least gain"), peers, strict=True):
        yield Compared(work, peer, own, f"macro-F1 {peer.output:.3f}, {own.output:.3f}")


def _lightgbm(least_gain: float, files: Files) -> tuple[float, float]:
    """On one thread or on all, whichever is quicker."""
    population, settings = dealt(files, **_SIZE)
    train, test = pooled(population, "train"), pooled(population, "test")
    model = LGBMClassifier(
        n_estimators=settings.rounds,
        max_depth=settings.depth,
        num_leaves=2**settings.depth,
        max_bin=settings.tree_bins,
        learning_rate=settings.learning_rate,
        colsample_bytree=settings.feature_share,
        min_child_samples=MIN_ROWS,
        min_split_gain=least_gain,
        reg_lambda=1,
        verbosity=-1,
    )
    seconds = min(
        quickest(lambda threads=threads: model.set_params(n_jobs=threads).fit(train.values, train.labels), 2)
        for threads in (1, cpu_count())
    )
    return seconds, f1_score(test.labels, model.predict(test.values), average="macro")


def _own(files: Files) -> tuple[float, float]:
    """On one thread or on all, as for LightGBM; and with the survey, since that time includes its binning too."""
    population, settings = dealt(files, **_SIZE)
    trained = []

    def train(threads: int) -> None:
        with local_federation(population, settings.replace(threads=threads)) as federation:
            survey = take_survey(federation, settings)
            trained.append(train_boosting(RunState(federation, survey, settings, survey.features), "train").model)

    seconds, model = min(quickest(partial(train, threads), 2) for threads in (1, cpu_count())), trained[0]
    test = pooled(population, "test")
    values = test.values[:, list(map(population.columns.index, model.features))]
    predicted = [
        population.classes.index(model.classes[best]) for best in model.probabilities(values, Hardware()).argmax(axis=1)
    ]
    return seconds, f1_score(test.labels, predicted, average="macro")
