"""What choosing a recipe, a strategy, a size or a model implies for the other settings."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from fedsharc.core.limits import MIN_COHORT

# The parts of the default recipe, each at the value that turns it off.
PARTS_OFF: dict[str, Any] = {
    "stand_in_vote": False,
    "warm_start_steps": 0,
    "rehearsal": False,
    "warm_retrain": False,
    "balance": 0.0,
    "server_momentum": 0.0,
    "patience": 0,
    "pooled_share": 0.0,
    "refit_steps": 0,
    "shift_logits": False,
}

STRATEGIES: dict[str, dict[str, Any]] = {
    "default": {},
    "fedavg": PARTS_OFF,
    "fedprox": PARTS_OFF | {"proximal_mu": 0.01},
    "fedavgm": PARTS_OFF | {"server_momentum": 0.9},
    "fedadam": PARTS_OFF | {"server_learning_rate": 0.01},
    "fedyogi": PARTS_OFF | {"server_learning_rate": 0.01},
    "scaffold": PARTS_OFF | {"control_variates": True},
    "logit-adjustment": PARTS_OFF | {"logit_adjustment": 1.0},
    "median": PARTS_OFF,
    "trimmed-mean": PARTS_OFF,
    "krum": PARTS_OFF,
}

_PAPER: dict[str, Any] = {
    "strategy": "fedavg",
    "encoding": "standard",
    "size": "paper",
    "smote": True,
    "rounds": 30,
    "local_epochs": 1.0,
    "optimiser": "rmsprop",
    "learning_rate": 0.001,
    "schedule": "constant",
    "fine_tune_share": 0.08,
    "clip_norm": 0.0,
}
_PAPER_SIZE = {"tables": False, "direct_path": False}
_NETWORK_SETTINGS = (
    *("recipe", "strategy", "encoding", "size", "tables", "direct_path", "rounds", "learning_rate", "patience"),
    *("local_steps", "local_epochs", "batch_size", "optimiser", "schedule", "fine_tune_share", "focal_gamma"),
    *("clip_norm", "participation", "warm_start_steps", "rehearsal", "warm_retrain", "pooled_share", "refit_steps"),
    *("server_momentum", "server_learning_rate", "proximal_mu", "control_variates", "logit_adjustment"),
    *("distrusted_share", "scaling_sites", "stack_sites"),
)
_FOREST_SETTINGS = ("tree_bins", "leaves", "trees", "split_share")
_BOOSTING_SETTINGS = ("tree_bins", "rounds", "learning_rate", "patience", "depth", "feature_share", "hierarchy")
_BOOSTING = {"rounds": 80, "learning_rate": 0.25, "balance": 0.0, "patience": 10}
_ENSEMBLE = _BOOSTING | {"hierarchy": True, "balance": 0.5}


class ModelKind(NamedTuple):
    family: str  # which trainer it has
    title: str
    settings: tuple[str, ...]  # of those that only some models have
    implied: Mapping[str, Any] = {}


MODELS = {
    "network": ModelKind("network", "CNN-Attention-GRU", _NETWORK_SETTINGS),
    "no-gate": ModelKind("network", "CNN-GRU", _NETWORK_SETTINGS),
    "no-gru": ModelKind("network", "CNN with a gate", _NETWORK_SETTINGS),
    "cnn": ModelKind("network", "plain CNN", _NETWORK_SETTINGS),
    "mlp": ModelKind("network", "two-layer MLP", _NETWORK_SETTINGS),
    "boosting": ModelKind("boosting", "boosted trees", _BOOSTING_SETTINGS, _BOOSTING),
    "hbb": ModelKind("boosting", "boosting from a forest", _BOOSTING_SETTINGS + _FOREST_SETTINGS, _ENSEMBLE),
    "residual": ModelKind("boosting", "boosting from a linear model", _BOOSTING_SETTINGS, _ENSEMBLE),
    "forest": ModelKind("forest", "random forest", _FOREST_SETTINGS, {"balance": 0.0}),
    "tree": ModelKind(
        "forest",
        "decision tree",
        _FOREST_SETTINGS[:2],
        {"balance": 0.0, "trees": 1, "split_share": 1.0, "tree_bins": 255},
    ),
}
MODEL_SETTINGS = {name for kind in MODELS.values() for name in kind.settings}

# What only a federation has. A pooled run passes over these, so that one setting turns any run into its control.
NOT_POOLED = {
    *("sites", "partition", "dirichlet_alpha", "classes_per_site", "skew_by", "smallest_site", "engine"),
    *("flipping_sites", "scaling_sites", "update_scale", "participation", "masking", "stand_in_vote", "rehearsal"),
    *("ray_address", "gpus_per_site", "deadline", "round_grace", "without"),
}
PRIVATE: dict[str, Any] = {name: off for name, off in PARTS_OFF.items() if name not in ("warm_retrain", "shift_logits")}
PRIVATE |= {"rounds": 100, "learning_rate": 0.05, "clip_norm": 0.5, "focal_gamma": 0.0, "balance": 0.7, "class_cap": 0}
_SEEDS = ("split_seed", "partition_seed", "training_seed")

IMPLIED_SETTINGS = {*_PAPER, *_PAPER_SIZE, *PRIVATE, *_SEEDS, "masking", "sites"}.union(
    *STRATEGIES.values(), *(kind.implied for kind in MODELS.values())
)


def implied_by(chosen: Mapping[str, Any]) -> dict[str, Any]:
    """The departures from the defaults that these choices bring. A choice itself always outranks them."""
    implied = dict.fromkeys(_SEEDS, chosen.get("seed", 0))
    if chosen.get("recipe") == "paper":
        implied |= _PAPER
    in_effect = implied | dict(chosen)
    # A strategy in a file of the user's is a baseline too.
    implied |= STRATEGIES.get(str(in_effect.get("strategy", "default")), PARTS_OFF)
    if in_effect.get("size") == "paper":
        implied |= _PAPER_SIZE
    if in_effect.get("encoding") == "standard":
        implied |= {"tables": False}
    kind = MODELS.get(str(in_effect.get("model")), MODELS["network"])
    implied |= kind.implied
    if kind.family != "network" and in_effect.get("smote"):
        implied["balance"] = 0.0  # the papers take SMOTE or class weights
    if in_effect.get("pooled"):
        implied |= {"sites": 1, "stand_in_vote": False} | ({"rehearsal": False} if kind.family == "network" else {})
    if in_effect.get("epsilon", math.inf) != math.inf:
        implied |= PRIVATE
    if in_effect.get("engine") == "deployment":
        implied["masking"] = in_effect.get("sites") not in range(MIN_COHORT)
    return implied
