"""A private model's alert threshold: that of made-up benign rows, corrected by noised counts of the real ones."""

import numpy as np

from fedsharc.models.spec import Model
from fedsharc.server.dp.budget import BudgetAllocator
from fedsharc.server.stages.explanation import made_up_benign_scores
from fedsharc.server.stages.state import RunState
from fedsharc.shared.messages.dp import NoisedAlarms

_FALSE_ALARMS = 0.01
_LEVELS = np.array([0.005, 0.02, 0.08, 0.25])  # shares of the made-up rows
_BELIEVED = 3  # deviations of the noise


def threshold_privately(state: RunState, model: Model, allocator: BudgetAllocator) -> float | None:
    """None if the noise hides the false alarms at every level.

    A hundredth of the benign rows is often less than the noise. So it takes the lowest level at which they show, and
    goes on from there as the made-up rows do.
    """
    if (made_up := made_up_benign_scores(state.survey, model)) is None:
        return None
    edges = state.federation.settled_array(np.quantile(made_up, _LEVELS))
    question = NoisedAlarms(
        model=model,
        benign=state.survey.layout.benign,
        edges=edges,
        parts=("validation",),
        **allocator.allot("threshold"),
    )
    totals, deviation = allocator.total(question)
    below = totals["rows"].cumsum()
    believed = np.flatnonzero(below[:-1] > _BELIEVED * deviation * np.sqrt(1 + np.arange(len(_LEVELS))))
    if not len(believed) or below[-1] < below[believed[0]]:
        return None
    rates = below[believed] / below[-1]
    if rates[0] < _FALSE_ALARMS:
        level = np.interp(_FALSE_ALARMS, np.maximum.accumulate(rates), _LEVELS[believed])
    else:
        level = _LEVELS[believed[0]] * _FALSE_ALARMS / rates[0]
    return float(np.quantile(made_up, level))
