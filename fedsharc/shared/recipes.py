"""What choosing a recipe, a strategy, a size or a model implies for the other settings."""

import math
from collections.abc import Mapping
from typing import Any

from fedsharc.shared.limits import SMALLEST_COHORT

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
_BOOSTING = {"rounds": 80, "learning_rate": 0.25, "balance": 0.0, "patience": 10}
PRIVATE: dict[str, Any] = {name: off for name, off in PARTS_OFF.items() if name not in ("warm_retrain", "shift_logits")}
PRIVATE |= {"rounds": 100, "learning_rate": 0.05, "clip_norm": 0.5, "focal_gamma": 0.0, "balance": 0.7, "class_cap": 0}
_SEEDS = ("split_seed", "partition_seed", "training_seed")

IMPLIED_SETTINGS = {*_PAPER, *_PAPER_SIZE, *_BOOSTING, *PRIVATE, *_SEEDS, "masking"}.union(*STRATEGIES.values())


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
    if in_effect.get("model") == "boosting":
        implied |= _BOOSTING
    if in_effect.get("epsilon", math.inf) != math.inf:
        implied |= PRIVATE
    if in_effect.get("engine") == "deployment":
        implied["masking"] = in_effect.get("sites") not in range(SMALLEST_COHORT)
    return implied
