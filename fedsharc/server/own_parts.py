"""The coordinator's checks of a user's model, selector and strategy, so that what cannot work is refused early."""

import warnings

import numpy as np

from fedsharc.core.errors import InputError, gist
from fedsharc.core.own_code import identity_of, is_object, is_own, title_of
from fedsharc.models.neural.torch_model import torch_model
from fedsharc.selection.own_selector import load_selector
from fedsharc.selection.selector import Rules, Sample
from fedsharc.server.stages.survey import Survey
from fedsharc.shared.own_parts import offer_files, own_parts
from fedsharc.shared.settings import Settings, default_of, tagged
from fedsharc.strategies import load_strategy, strategy_of

_PROBE_ROWS = 40  # of each class


def load_own_parts(settings: Settings, afresh: bool = True) -> None:
    """Before any row is read."""
    offer_files(settings, afresh)
    for noun, name in own_parts(settings).items():
        if is_object(name) and settings.engine in ("flwr", "deployment"):
            raise InputError(
                f"{noun}: the {settings.engine} engine's processes cannot see an object. "
                f"Assign it to `{noun}` in a .py file."
            )
    strategy_of(settings)
    if is_own(settings.selector):
        load_selector(identity_of(settings.selector))
    has_own_loss = is_own(settings.model) and torch_model(identity_of(settings.model)).loss
    if has_own_loss and "focal_gamma" not in settings.implied and settings.focal_gamma != default_of("focal_gamma"):
        raise InputError(f"focal_gamma: does nothing beside the loss of {title_of(settings.model)}. Remove it.")
    if has_own_layers(settings.model):
        for name in tagged("built-in"):
            if name not in settings.implied and getattr(settings, name) != default_of(name):
                raise InputError(
                    f"{name}: it shapes the built-in network, and not {title_of(settings.model)}. Remove it."
                )


def has_own_layers(model: str) -> bool:
    """A user's model may bring only a loss."""
    return is_own(model) and torch_model(identity_of(model)).build is not None


def code_at_sites(settings: Settings) -> tuple[str, ...]:
    """The identities of the files that the sites must run. A strategy without `local` stays at the coordinator."""
    runs_there = {
        "model": True,
        "selector": settings.has_vote,
        "strategy": bool(load_strategy(settings.strategy).local),
    }
    return tuple(dict.fromkeys(identity_of(name) for noun, name in own_parts(settings).items() if runs_there[noun]))


def try_own_parts(survey: Survey, settings: Settings) -> None:
    """On made-up rows, once the survey has given the numbers of columns and classes."""
    if is_own(settings.selector) and settings.has_vote:
        _try_selector(survey, settings)
    if is_own(settings.model):
        from fedsharc.server.training.network import try_network  # it loads PyTorch

        most = int(min(settings.most_features, len(survey.features)))
        for count in dict.fromkeys([most, *(k for k in settings.top_k if 0 < k < most)]):
            try_network(settings, survey.features[:count], survey.classes, survey.encoding.select(list(range(count))))


def _try_selector(survey: Survey, settings: Settings) -> None:
    rng, labels = np.random.default_rng(0), np.flatnonzero(survey.class_rows >= survey.class_rows.mean() / 100)
    values = np.vstack([survey.distribution.draw(label, _PROBE_ROWS, rng) for label in labels.tolist()])
    sample = Sample(
        survey.distribution.bins.codes(values), np.arange(len(labels)).repeat(_PROBE_ROWS), Rules(), rng, values
    )
    try:
        with warnings.catch_warnings(action="ignore"):
            load_selector(identity_of(settings.selector)).rank(sample)
    except Exception as error:
        raise InputError(
            f"selector: {title_of(settings.selector)} fails on made-up rows of these {len(survey.features)} columns "
            f"({gist(error)}). Correct it."
        ) from error
