"""Federated rounds: each site trains from the shared weights, and the strategy combines their updates."""

import math
from collections.abc import Iterable

import numpy as np

from fedsharc.core.own_code import identity_of, title_of
from fedsharc.core.records import Arrays, listed
from fedsharc.models.neural.local_work import Descent, LocalWork
from fedsharc.models.neural.network import Network
from fedsharc.models.smote import smote_factors
from fedsharc.server.federation.federation import Federation
from fedsharc.server.stages.state import RunState, Trained
from fedsharc.server.stages.survey import Survey
from fedsharc.server.training.trainer import RoundHistory, class_weights, round_scores
from fedsharc.shared.messages.network import OWN_SUM, OwnLocal, SingleUpdate, TrainNetwork, Validate
from fedsharc.shared.messages.question import MAX_STEP
from fedsharc.shared.results import RoundScores
from fedsharc.shared.settings import Settings
from fedsharc.strategies import Round, Strategy, blaming, call_part, checked, strategy_of

_QUORUM = 0.5
_ADAM_STEP = 1.25
_CHANGES = {"update", "buffer_change"}


def take_local_rounds(state: RunState, network: Network, rounds: int, stage: str) -> Trained:
    federation, survey, strategy = state.federation, state.survey, strategy_of(state.settings)
    settings = state.settings.replace(rounds=rounds, params={**strategy.params, **state.settings.params})
    mixtures = state.mixtures.select(network.features) if state.mixtures and settings.rehearsal else None
    control = np.zeros(network.parameters, np.float32) if settings.control_variates else None
    best, history, memory = network, RoundHistory(federation), Arrays()
    for index in range(settings.rounds):
        question = (SingleUpdate if strategy.combine else TrainNetwork)(
            training=stage,
            classes=len(survey.task_classes),
            network=network.in_float16() if settings.compress else network,
            work=(work := federation.settled(local_work(survey.class_rows, settings, index))),
            reach=_reach(work) if settings.compress and not strategy.local else 0.0,
            mixtures=mixtures,
            control=control,
            with_counts=bool(strategy.combine) or not settings.masking,
            seed=settings.training_seed,
            round=index,
            local=federation.settled(_own_local(strategy, settings, network, memory)) if strategy.local else None,
        )
        combined, totals, this_round = _collect(federation, question, strategy, survey, settings)
        history.add(_scores(federation, question, totals, survey, settings))
        if history.lowest == index:
            best = network
        if history.has_stalled(settings.patience):
            break
        with blaming(title_of(settings.strategy)):
            change, memory = call_part(strategy.step, combined["update"], memory, settings, round=this_round)
            if lacking := [name for name in strategy.broadcast if name not in memory]:
                raise KeyError(f"`broadcast` names {lacking[0]}, which is not in the state that `step` returns")
            network = network.with_vector(network.vector() + checked(change, network.parameters))
        if strategy.local and not combined["update"].any():
            federation.notice("In some rounds, the strategy's `local` changed no weight of `site.model` at any site.")
        if network.buffers:  # statistics, which momentum could push below zero
            network = network.with_vector(network.vector("buffers") + combined["buffer_change"], "buffers")
        network = federation.settled(network)
        if control is not None:
            control = (control + totals["control_change"] / survey.class_rows.sum()).astype(np.float32)
        for name in np.array(survey.classes)[totals["smote_skipped"] > 0] if index == 0 else ():
            sites = totals["smote_skipped"][survey.classes.index(name)]
            federation.notice(f"SMOTE skipped {name} at {sites} site(s) that hold only one row of it.")
    done = len(history.rounds)
    kept = history.rounds_to_keep(done) if settings.patience else done
    return Trained(network if kept == done else best, history.rounds, kept)


def _reach(work: LocalWork) -> float:
    """Adam moves a weight by about its learning rate in a step, whatever the gradient. For others there is no bound."""
    is_bounded = work.descent.optimiser == "adam" and not (work.epochs or work.descent.weight_decay)
    return min(_ADAM_STEP * work.descent.learning_rate * work.steps, MAX_STEP) * is_bounded


def _own_local(strategy: Strategy, settings: Settings, network: Network, memory: Arrays) -> OwnLocal:
    with blaming(title_of(settings.strategy)):
        shapes = strategy.sums(network.parameters, len(network.classes)) if strategy.sums else {}
        return OwnLocal(
            strategy=identity_of(settings.strategy),
            params=settings.params,
            rounds=settings.rounds,
            broadcast={name: np.asarray(memory[name], np.float32) for name in strategy.broadcast if name in memory},
            sums={name: tuple(listed(shape)) for name, shape in shapes.items()},
        )


def _collect(
    federation: Federation, question: TrainNetwork, strategy: Strategy, survey: Survey, settings: Settings
) -> tuple[Arrays, Arrays, Round]:
    """The round's combined changes, the totals of the sites that took part, and what a strategy is told."""

    def described(names: Iterable[str]) -> Round:
        own = {name.removeprefix(OWN_SUM): total for name, total in totals.items() if name.startswith(OWN_SUM)}
        return Round(question.round, settings.rounds, tuple(names), settings.params, question.network.vector(), own)

    rng, changes = np.random.default_rng([settings.training_seed, question.round]), question.reply.keys() & _CHANGES
    count = max(round(settings.participation * len(federation.sites)), 1)
    sites = set(rng.choice(federation.sites, count, replace=False).tolist()) if settings.participation < 1 else None
    if not (strategy.combine and isinstance(question, SingleUpdate)):
        totals = federation.total(question, _QUORUM, sites)
        if not question.with_counts:
            # That of all sites, so a round that some missed takes a shorter step.
            totals["weight"] = np.array([survey.class_rows @ question.work.class_weights])
        means = {name: totals[name] / max(totals["weight"][0], 1e-9) for name in changes}
        return means, totals, described(federation.history.last.answered)
    replies = federation.each(question, _QUORUM, sites)
    totals = {name: np.sum([reply[name] for reply in replies.values()], axis=0) for name in question.reply}
    if not (trained := {name: reply for name, reply in replies.items() if reply["weight"][0] > 0}):
        return totals, totals, described(())
    if settings.strategy in ("trimmed-mean", "krum") and settings.distrusted_share * len(trained) < 1:
        federation.notice(
            f"{settings.strategy} distrusted no site: distrusted_share of {len(trained)} sites is less than one."
        )
    rows, this_round = np.array([reply["weight"] for reply in trained.values()]), described(trained)
    each = {name: np.array([reply[name] for reply in trained.values()]) / rows for name in changes}
    with blaming(title_of(settings.strategy)):
        update = call_part(strategy.combine, each["update"], rows[:, 0], settings, round=this_round)
        # A mean of the batch statistics would let one site past a robust strategy.
        medians = {name: np.median(each[name], axis=0) for name in changes - {"update"}}
        return medians | {"update": checked(update, question.network.parameters)}, totals, this_round


def _scores(
    federation: Federation, question: TrainNetwork, totals: Arrays, survey: Survey, settings: Settings
) -> RoundScores:
    """Under label skew, the validation rows of the sites that happened to train would say little. So all are asked."""
    training_loss = totals["training_loss"][0] / max(totals["weight"][0], 1e-9)
    if settings.participation < 1:
        with federation.history.monitoring():
            totals = federation.total(
                Validate(**{name: getattr(question, name) for name in Validate.model_fields}), _QUORUM
            )
    validation = totals["validation_loss"][0], totals["validation_confusion"], survey.rows[1].sum()
    return round_scores(question.round, training_loss, *validation)


def local_work(class_rows: np.ndarray, settings: Settings, round_index: int) -> LocalWork:
    factors = smote_factors(class_rows) if settings.smote else (1.0,) * len(class_rows)
    decay = (1 + math.cos(math.pi * round_index / settings.rounds)) / 2 if settings.schedule == "cosine" else 1
    descent = Descent(
        optimiser=settings.optimiser,
        learning_rate=settings.learning_rate * decay,
        focal_alpha=(1.0,) * len(class_rows),
        focal_gamma=settings.focal_gamma,
        clip_norm=settings.clip_norm,
        weight_decay=settings.weight_decay,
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
