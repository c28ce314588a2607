"""Hierarchical boosting on a linear model's residuals."""

from fedsharc.models.spec import ModelSpec
from fedsharc.models.trees.boosting import ENSEMBLE_DEFAULTS, BoostedTrees

model = ModelSpec("boosting from a linear model", BoostedTrees, ("boosting",), ENSEMBLE_DEFAULTS, {"start": "linear"})
