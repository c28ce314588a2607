"""A random forest."""

from fedsharc.models.spec import ModelSpec
from fedsharc.models.trees.forest import Forest

model = ModelSpec("random forest", Forest, ("forest",), {"balance": 0.0})
