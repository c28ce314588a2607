"""What an update takes from the folder of the run that it starts from."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedsharc.core.errors import InputError
from fedsharc.core.limits import MIN_ROWS
from fedsharc.data.layouts.layout import Layout
from fedsharc.features.histograms import distribution_of
from fedsharc.features.mixtures import Mixtures
from fedsharc.models.folder import Bundle, read_bundle
from fedsharc.models.neural.network import Network
from fedsharc.models.trees.boosting import BoostedTrees
from fedsharc.server.run_folder import MODEL, SUMMARY, read_mixtures, read_summary
from fedsharc.shared.results import Data

_COPIES = 50  # of each background row, so that every value has the rows for a bin


@dataclass(frozen=True)
class EarlierRun:
    model: Network | BoostedTrees
    layout: Layout
    mixtures: Mixtures  # over the model's classes
    cap_offsets: np.ndarray  # which its logits include
    is_sketchy: bool  # the folder has no mixtures, and those here come from a few made-up rows


def read_earlier_run(folder: Path) -> EarlierRun:
    bundle = read_bundle(folder / MODEL)
    try:
        data = read_summary(folder).data
    except (OSError, ValueError) as error:
        raise InputError(f"{folder / SUMMARY}: is missing or damaged. Copy the whole run folder again.") from error
    model, stored = bundle.model, read_mixtures(folder)
    assert isinstance(model, Network | BoostedTrees)
    if stored and (len(stored.by_class) != len(model.classes) or not set(model.features) <= set(stored.features)):
        raise InputError(f"{folder}: its mixtures come from another run. Copy the whole run folder again.")
    rows = np.array([data.rows["train"].get(name, 0) for name in model.classes])
    set_aside = np.array([data.set_aside.get(name, 0) for name in model.classes])
    mixtures = (stored or _from_background(bundle, data)).completed()
    return EarlierRun(model, bundle.layout, mixtures, np.log1p(set_aside / np.maximum(rows, 1)), not stored)


def _from_background(bundle: Bundle, data: Data) -> Mixtures:
    """A model's background has equally many rows of each class that was large enough, in the classes' order."""
    model, background = bundle.model, bundle.profile.background
    rows = np.array([data.rows["train"].get(name, 0) for name in model.classes])
    known = np.flatnonzero(rows >= MIN_ROWS)
    labels = known[np.arange(len(background)) * len(known) // len(background)]
    categorical = [place for place, name in enumerate(model.features) if name in bundle.layout.categorical]
    distribution = distribution_of(background.repeat(_COPIES, axis=0), labels.repeat(_COPIES), rows, categorical)
    return Mixtures(features=model.features, distribution=distribution, by_class=(None,) * len(rows))
