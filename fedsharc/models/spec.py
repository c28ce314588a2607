"""The kinds of model. Each has features, classes, parameters, probabilities, SHAP values and `shifted`."""

from typing import Annotated

from pydantic import Field

from fedsharc.models.neural.network import Network
from fedsharc.models.trees.boosting import BoostedTrees
from fedsharc.models.trees.forest import Forest

Model = Annotated[Network | BoostedTrees | Forest, Field(discriminator="kind")]
