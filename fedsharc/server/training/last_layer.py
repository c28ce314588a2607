"""Refits a network's last layer on all real training rows, by Newton's method."""

import numpy as np

from fedsharc.core.records import Arrays
from fedsharc.models.neural.network import Network
from fedsharc.models.newton import minimise
from fedsharc.server.stages.state import RunState
from fedsharc.server.training.trainer import class_weights
from fedsharc.shared.messages.network import LastLayer

_RIDGE = 30.0  # towards the trained layer, against a loss that is summed over rows
_HESSIANS = 2  # the later steps are small, and reuse the last one
_HESSIAN_ROWS = 12_000  # shared evenly among the classes; the gradient uses every row


def refit_last_layer(state: RunState, network: Network) -> Network:
    federation, survey, settings = state.federation, state.survey, state.settings
    question = LastLayer(
        network=network,
        class_weights=federation.settled_array(class_weights(survey.class_rows, settings.balance)),
        sample_rates=np.minimum(_HESSIAN_ROWS / len(survey.classes) / survey.class_rows, 1).tolist(),
        with_hessian=True,
    )
    # No step follows the last question.
    hessians, wanted = list[np.ndarray](), min(_HESSIANS, max(settings.refit_steps - 1, 1))

    def ask(layer: np.ndarray) -> Arrays:
        is_due = len(hessians) < wanted or not settings.compress
        totals = federation.total(question.replace(network=network.with_last_layer(layer), with_hessian=is_due))
        hessians.extend([totals["hessian"]] * is_due)
        return totals | {"hessian": hessians[-1]}

    return network.with_last_layer(
        minimise(ask, network.last_layer, _RIDGE, settings.refit_steps, federation.settled_array)
    )
