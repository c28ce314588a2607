"""The kinds of model. Each has features, classes, parameters, probabilities, SHAP values and `shifted`."""

from typing import Annotated

from pydantic import Field

from fedsharc.shared.models.boosting import BoostedTrees
from fedsharc.shared.models.forest import Forest
from fedsharc.shared.models.network import Network

Model = Annotated[Network | BoostedTrees | Forest, Field(discriminator="kind")]
