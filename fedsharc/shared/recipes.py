"""The settings that choosing a recipe, a size, `--epsilon` or `--from` brings."""

from typing import Any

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
    "few_local_rounds": False,
    "refit_steps": 0,
    "shift_logits": False,
    "compress": False,
}


PAPER: dict[str, Any] = {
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
PAPER_SIZE = {"tables": False, "direct_path": False}
# On few rows the built-in network's warm start gets so far that local rounds add little but time.
FEW_ROWS, FEW_LOCAL_ROUNDS = 50_000, 2


PRIVATE: dict[str, Any] = {name: off for name, off in PARTS_OFF.items() if name not in ("warm_retrain", "shift_logits")}
PRIVATE |= {"rounds": 20, "learning_rate": 0.0005, "clip_norm": 0.5, "focal_gamma": 0.0, "balance": 0.7, "class_cap": 0}
PRIVATE_TREES: dict[str, Any] = {"rounds": 200, "learning_rate": 0.7}
WITHOUT_TEACHER: dict[str, Any] = {"rounds": 100, "learning_rate": 0.05}


# By kind of model. With the survey and the scores, they come to a third of a fresh run's exchanges and bytes.
UPDATE: dict[str, dict[str, Any]] = {
    "network": {"rounds": 8, "pooled_share": 0.9, "refit_steps": 2},
    "boosting": {"rounds": 12},
}
