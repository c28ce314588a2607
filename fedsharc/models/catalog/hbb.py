"""Hierarchical boosting that starts from a forest's scores."""

from fedsharc.models.spec import ModelSpec
from fedsharc.models.trees.boosting import ENSEMBLE_DEFAULTS, BoostedTrees

model = ModelSpec(
    "boosting from a forest", BoostedTrees, ("boosting", "forest"), ENSEMBLE_DEFAULTS, {"start": "forest"}
)
