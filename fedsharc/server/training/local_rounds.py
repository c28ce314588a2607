"""Federated rounds: each site trains from the shared weights, and the strategy combines their updates."""

import math

import numpy as np

from fedsharc.core.records import Arrays
from fedsharc.models.neural.local_work import Descent, LocalWork
from fedsharc.models.neural.network import Network
from fedsharc.models.smote import smote_factors
from fedsharc.server.federation.federation import Federation
from fedsharc.server.stages.state import RunState, Trained
from fedsharc.server.stages.survey import Survey
from fedsharc.server.training.trainer import RoundHistory, class_weights, round_scores
from fedsharc.shared.messages.network import SingleUpdate, TrainNetwork
from fedsharc.shared.settings import Settings
from fedsharc.strategies import Strategy, blaming, checked, strategy_of

_QUORUM = 0.5


def take_local_rounds(state: RunState, network: Network, rounds: int, stage: str) -> Trained:
    federation, survey = state.federation, state.survey
    settings = state.settings.replace(rounds=rounds)
    mixtures = state.mixtures.select(network.features) if state.mixtures and settings.rehearsal else None
    strategy, memory = strategy_of(settings), Arrays()
    control = np.zeros(network.parameters, np.float32) if settings.control_variates else None
    best, history = network, RoundHistory()
    for index in range(settings.rounds):
        question = (SingleUpdate if strategy.combine else TrainNetwork)(
            training=stage,
            classes=len(survey.task_classes),
            network=network,
            work=federation.settled(local_work(survey.class_rows, settings, index)),
            mixtures=mixtures,
            control=control,
            with_counts=bool(strategy.combine) or not settings.masking,
            seed=settings.training_seed,
            round=index,
        )
        update, totals = _collect(federation, question, strategy, survey, settings)
        training_loss = totals["training_loss"][0] / max(totals["weight"][0], 1e-9)
        scores = round_scores(
            index, training_loss, totals["validation_loss"][0], totals["validation_confusion"], survey.rows[1].sum()
        )
        history.add(scores, federation.history.last)
        if history.lowest == index:
            best = network
        if history.has_stalled(settings.patience):
            break
        with blaming(settings.strategy):
            change, memory = strategy.step(update, memory, settings)
            network = network.with_vector(network.vector() + checked(change, network.parameters))
        network = federation.settled(network)
        if control is not None:
            control = (control + totals["control_change"] / survey.class_rows.sum()).astype(np.float32)
    for name, sites in zip(survey.classes, totals["smote_skipped"], strict=True):
        if sites:
            federation.notice(f"SMOTE skipped {name} at {sites} site(s) that hold only one row of it.")
    done = len(history.rounds)
    kept = history.rounds_to_keep(done) if settings.patience else done
    return Trained(network if kept == done else best, history.rounds, kept)


def _collect(
    federation: Federation, question: TrainNetwork, strategy: Strategy, survey: Survey, settings: Settings
) -> tuple[np.ndarray, Arrays]:
    """The round's combined update, and the totals of the sites that took part."""
    rng = np.random.default_rng([settings.training_seed, question.round])
    count = max(round(settings.participation * len(federation.sites)), 1)
    sites = set(rng.choice(federation.sites, count, replace=False).tolist()) if settings.participation < 1 else None
    if not (strategy.combine and isinstance(question, SingleUpdate)):
        totals = federation.total(question, _QUORUM, sites)
        if not question.with_counts:
            # That of all sites, so a round that some missed takes a shorter step.
            totals["weight"] = np.array([survey.class_rows @ question.work.class_weights])
        return totals["update"] / max(totals["weight"][0], 1e-9), totals
    replies = list(federation.each(question, _QUORUM, sites).values())
    totals = {name: np.sum([reply[name] for reply in replies], axis=0) for name in question.reply}
    if not (trained := [reply for reply in replies if reply["weight"][0] > 0]):
        return totals["update"], totals
    if settings.strategy in ("trimmed-mean", "krum") and settings.distrusted_share * len(trained) < 1:
        federation.notice(
            f"{settings.strategy} distrusted no site: distrusted_share of {len(trained)} sites is less than one."
        )
    updates, rows = (np.array([reply[name] for reply in trained]) for name in ("update", "weight"))
    with blaming(settings.strategy):
        return checked(strategy.combine(updates / rows, rows[:, 0], settings), question.network.parameters), totals


def local_work(class_rows: np.ndarray, settings: Settings, round_index: int) -> LocalWork:
    factors = smote_factors(class_rows) if settings.smote else (1.0,) * len(class_rows)
    decay = (1 + math.cos(math.pi * round_index / settings.rounds)) / 2 if settings.schedule == "cosine" else 1
    descent = Descent(
        optimiser=settings.optimiser,
        learning_rate=settings.learning_rate * decay,
        focal_alpha=(1.0,) * len(class_rows),
        focal_gamma=settings.focal_gamma,
        clip_norm=settings.clip_norm,
    )
    if round_index >= settings.rounds - math.ceil(settings.fine_tune_share * settings.rounds):
        # The paper's last epochs: Adam, and larger alphas for the small classes. It gives no values.
        raised = tuple(class_weights(class_rows * factors, 0.5).tolist())
        descent = descent.replace(optimiser="adam", learning_rate=descent.learning_rate / 2, focal_alpha=raised)
    weights = class_weights(class_rows * factors, settings.balance)
    return LocalWork(
        descent=descent,
        batch_size=settings.batch_size or _automatic_batch(int(class_rows.sum()), settings.sites),
        steps=settings.local_steps,
        epochs=settings.local_epochs,
        smote_factors=factors,
        class_weights=weights.tolist(),
        class_mix=(weights * class_rows * factors / (class_rows @ factors)).tolist(),
        proximal_mu=settings.proximal_mu,
        logit_adjustment=settings.logit_adjustment,
    )


def _automatic_batch(rows: int, sites: int) -> int:
    """The sites together take about 20 times the root of the rows in a step, however many they are."""
    return 2 ** int(np.clip(round(math.log2(20 * math.sqrt(rows) / sites)), 5, 11))
