"""Whether a delivered model should replace a site's live one."""

import logging
from pathlib import Path

import numpy as np

from fedsharc.client.own_rows import OwnRows
from fedsharc.client.site_files import SiteFiles
from fedsharc.client.site_models import SiteModels, Verdict
from fedsharc.core.errors import InputError
from fedsharc.data.options import DataOptions
from fedsharc.data.parts import TRAIN, VALIDATION
from fedsharc.detection.detector import Detector, load_model
from fedsharc.detection.thresholds import why_silent
from fedsharc.evaluation.metrics import count_confusion, held_class_f1

TOLERATED_LOSS = 0.02  # of macro-F1
_DATED = len("20270101-000000")  # of a model's name
_log = logging.getLogger(__name__)


def judge(models: SiteModels, name: str, files: SiteFiles, split_seed: int) -> Verdict:
    """It never fails, since a failure could tell the coordinator of the rows."""

    def verdict(outcome: str, reason: str) -> Verdict:
        return Verdict(outcome=outcome, reason=reason, split_seed=split_seed)

    try:
        if silent := why_silent(new := load_model(models.path(name))):
            return verdict("cannot alert", f"It cannot raise an alert: {silent}.")
        if not models.live or not (live := _if_whole(models.path(models.live))):
            return verdict("live", "There was no working model before it.")
        if name[:_DATED] < models.live[:_DATED]:
            return verdict("older", f"Its run began before that of the live {models.live}.")
        is_binary = set(new.classes_) != set(live.classes_)
        live_seed = earlier.split_seed if (earlier := models.verdict(models.live)) else split_seed
        rows, live_rows = _rows_for(new, files, split_seed, is_binary), _rows_for(live, files, live_seed, is_binary)
        chosen, where = rows.parts == VALIDATION, "this site's validation rows"
        if (live_rows.parts[chosen] == TRAIN).any():
            chosen, where = (rows.parts > TRAIN) & (live_rows.parts > TRAIN), "the rows here that neither trained on"
        own, theirs = _f1(new, rows, chosen, is_binary), _f1(live, live_rows, chosen, is_binary)
    except Exception as error:
        _log.exception("Could not compare the model %s with the live one.", name)
        return verdict("not compared", f"It could not be compared with the live one: {str(error).rstrip('.')}.")
    measure = "benign against attack" if is_binary else "over the classes here"
    scores = f"Macro-F1 on {where}, {measure}: {own:.3f}, against {theirs:.3f} for {models.live}."
    return verdict("live" if own >= theirs - TOLERATED_LOSS else "scores lower", scores)


def _if_whole(folder: Path) -> Detector | None:
    try:
        return load_model(folder)
    except InputError:
        return None


def _rows_for(detector: Detector, files: SiteFiles, split_seed: int, is_binary: bool) -> OwnRows:
    """With the classes that its run left out, since missing those is what would make it worse."""
    bundle, model = detector.bundle, detector.bundle.model
    keep_artefacts = bool(set(model.features) & bundle.layout.artefacts.keys())
    options = DataOptions(
        task="binary" if is_binary else bundle.task, split_seed=split_seed, keep_artefacts=keep_artefacts
    )
    own = OwnRows.read(files, options, is_lenient=True)
    if lacking := [name for name in model.features if name not in own.dataset.columns]:
        raise InputError(f"the rows lack the columns {', '.join(lacking)}")
    return own


def _f1(detector: Detector, own: OwnRows, chosen: np.ndarray, is_binary: bool) -> float:
    bundle, model = detector.bundle, detector.bundle.model
    if not len(rows := own.take(chosen)):
        raise InputError("this site has no validation rows")
    predicted = detector.probabilities(rows.values[:, list(map(own.dataset.columns.index, model.features))]).argmax(
        axis=1
    )
    class_of = bundle.layout.class_of_label("binary" if is_binary else bundle.task)
    places = np.array([own.class_names.index(class_of.get(name, name)) for name in model.classes])
    return held_class_f1(count_confusion(rows.labels, places[predicted], len(own.class_names)))
