"""The last rounds of the default recipe: each is one step of Muon on the sum of the sites' gradients.

That is FedSGD, which equals pooled training whoever holds the rows. It is too slow to start with, but it undoes what
label skew and synthetic samples left in the weights.
"""

import math

import numpy as np

from fedsharc.models.neural.network import Network
from fedsharc.server.stages.state import RunState, Trained
from fedsharc.server.training.local_rounds import local_work
from fedsharc.server.training.muon import Muon
from fedsharc.server.training.trainer import RoundHistory, round_scores
from fedsharc.shared.messages.network import Gradient
from fedsharc.shared.recipes import FEW_LOCAL_ROUNDS, FEW_ROWS

_SAMPLE_SHARE, _FEWEST_SAMPLED, _MOST_SAMPLED = 0.25, 3000, 24_000  # rows in a step, at all sites together
_RATE, _RATE_NEAR_OPTIMUM, _RATE_OF_UPDATE = 2.5, 1.25, 10 / 3  # times the local one, since the batch is far larger
_DIVERGED = 3  # a step that multiplies the loss by this is taken again, at half the rate. Smaller rises pay off later
_WARM_UP = 2


def take_fedsgd_rounds(
    state: RunState, local: Trained, rounds: int, stage: str, keeps_weights: bool = False
) -> Trained:
    """They start from the network that the `local` rounds kept. With `keeps_weights`, it began as a trained one."""
    federation, survey, settings = state.federation, state.survey, state.settings
    network = local.model
    assert isinstance(network, Network)
    work, rows, first = local_work(survey.class_rows, settings, 0), survey.class_rows.sum(), len(local.rounds)
    # An update has so few rounds that each must see more.
    sampled = np.clip(rows if settings.from_run else _SAMPLE_SHARE * rows, _FEWEST_SAMPLED, _MOST_SAMPLED)
    question = Gradient(
        training=stage,
        classes=len(survey.task_classes),
        network=network,
        work=work,
        sample_rates=np.minimum(sampled * np.array(work.class_weights) / rows, 1).tolist(),
        seed=settings.training_seed,
        round=0,
    )
    question, best, history = federation.settled(question), network, RoundHistory(federation)
    muon, rate = Muon(settings.weight_decay), _rate(state, first, keeps_weights) * settings.learning_rate
    last_sound = math.inf, network, np.zeros(())
    for step in range(rounds):
        # It waits for every site: without synthetic samples, a step that lacked one would unlearn its classes.
        sent = network.in_float16() if settings.compress else network
        totals = federation.total(question.replace(network=sent, round=step))
        losses = totals["training_loss"][0] / rows, totals["validation_loss"][0]
        history.add(round_scores(first + step, *losses, totals["validation_confusion"]))
        if history.lowest == first + step:
            best = network
        loss, gradient = history.rounds[-1].validation_loss or 0, totals["gradient"] / rows
        if loss > _DIVERGED * last_sound[0]:
            (loss, network, gradient), muon, rate = last_sound, Muon(settings.weight_decay), rate / 2
        last_sound = loss, network, gradient
        schedule = min((step + 1) / _WARM_UP, 1) * (1 + math.cos(math.pi * step / rounds)) / 2
        network = federation.settled(muon.step(network, gradient, rate * schedule))
    kept = history.rounds_to_keep(first + rounds) if settings.patience else first + rounds
    if kept == first:
        return Trained(local.model, local.rounds + history.rounds, local.rounds_kept)
    return Trained(network if kept == first + rounds else best, local.rounds + history.rounds, kept)


def _rate(state: RunState, local_rounds: int, keeps_weights: bool) -> float:
    """Near an optimum, full steps would spend most of the rounds coming back to it."""
    if state.settings.from_run:
        return _RATE_OF_UPDATE
    has_trained_long = state.survey.class_rows.sum() >= FEW_ROWS and local_rounds > FEW_LOCAL_ROUNDS
    return _RATE_NEAR_OPTIMUM if keeps_weights or has_trained_long else _RATE
