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
    peer, own = in_turns((_lightgbm, _own), files)
    yield Compared("boosting, pooled rows", peer, own, f"macro-F1 {peer.output:.3f}, {own.output:.3f}")


def _lightgbm(files: Files) -> tuple[float, float]:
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
        min_split_gain=MIN_GAIN,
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
