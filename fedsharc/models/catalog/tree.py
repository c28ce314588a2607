"""One decision tree."""

from fedsharc.models.spec import ModelSpec
from fedsharc.models.trees.forest import Forest

model = ModelSpec(
    "decision tree", Forest, ("tree",), {"balance": 0.0, "trees": 1, "split_share": 1.0, "tree_bins": 255}
)
