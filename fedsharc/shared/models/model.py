"""The kinds of model. Each has features, classes, parameters, probabilities and SHAP values."""

from fedsharc.shared.models.network import Network

Model = Network
