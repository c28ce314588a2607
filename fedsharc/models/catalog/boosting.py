"""Gradient-boosted trees."""

from fedsharc.models.spec import ModelSpec
from fedsharc.models.trees.boosting import BOOSTING_DEFAULTS, BoostedTrees

model = ModelSpec("boosted trees", BoostedTrees, ("boosting",), BOOSTING_DEFAULTS)
