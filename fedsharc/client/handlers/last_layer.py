"""A site's part in refitting the last layer."""

import numpy as np
import torch

from fedsharc.client.site import Site
from fedsharc.core.records import Arrays
from fedsharc.models.neural.runtime import hidden, load_module
from fedsharc.models.newton import hessian, loss_and_gradient
from fedsharc.shared.messages import LastLayer

_SAMPLE_SALT = 4


def last_layer_sums(site: Site, question: LastLayer) -> Arrays:
    network, layer = question.network, question.network.last_layer

    def frozen_features() -> np.ndarray:
        inputs = network.encoding.apply(site.values("train", network.features))
        return hidden(load_module(network, site.hardware), torch.from_numpy(inputs)).cpu().numpy()

    features = site.keep("hidden", network.with_last_layer(np.zeros_like(layer)).fingerprint(), frozen_features)
    labels = site.labels("train", network.classes)
    weights = question.class_weights[labels]
    loss, gradient = loss_and_gradient(layer, features, labels, weights)
    sample = site.sample(network.classes, question.sample_rates, _SAMPLE_SALT)
    sample_weights = (weights / np.array(question.sample_rates)[labels])[sample]
    return {"loss": np.array([loss]), "gradient": gradient, "hessian": hessian(layer, features[sample], sample_weights)}
