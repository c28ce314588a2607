"""Refits a network's last layer on all real training rows, by Newton's method."""

import numpy as np

from fedsharc.server.federation import Federation
from fedsharc.server.survey import Survey
from fedsharc.server.training import class_weights
from fedsharc.shared.messages import LastLayer
from fedsharc.shared.models.last_layer import newton_step
from fedsharc.shared.models.network import Network
from fedsharc.shared.settings import Settings

_RIDGE = 30.0  # towards the trained layer, against a loss that is summed over rows
_HESSIAN_ROWS = 12_000  # shared evenly among the classes; the gradient uses every row


def refit_last_layer(federation: Federation, survey: Survey, settings: Settings, network: Network) -> Network:
    """Each exchange tries one layer. If that is worse than the best so far, the next tries half the step."""
    question = LastLayer(
        network=network,
        class_weights=class_weights(survey.class_rows, settings.balance),
        sample_rates=np.minimum(_HESSIAN_ROWS / len(survey.classes) / survey.class_rows, 1).tolist(),
    )
    trained = best = network.last_layer
    lowest, step = np.inf, np.zeros_like(best)
    for _ in range(settings.refit_steps):
        layer = best + step
        totals = federation.total(question.replace(network=network.with_last_layer(layer)))
        loss = totals["loss"][0] + _RIDGE / 2 * np.square(layer - trained).sum()
        if loss <= lowest:
            best, lowest = layer, loss
            step = newton_step(totals["gradient"] + _RIDGE * (layer - trained), totals["hessian"], _RIDGE)
        else:
            step /= 2
    return network.with_last_layer(best)
