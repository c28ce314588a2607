"""Stages 3 and 5 for the network: a warm start, local rounds, pooled rounds, then the last layer."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from fedsharc.core.records import Arrays
from fedsharc.features.mixtures import Mixtures
from fedsharc.models.neural.cnn_attention_gru import initial_weights
from fedsharc.models.neural.network import VARIANTS, Architecture, Network
from fedsharc.models.spec import Model
from fedsharc.server.federation.federation import Federation
from fedsharc.server.stages.survey import Survey
from fedsharc.server.training.fedsgd import take_fedsgd_rounds
from fedsharc.server.training.last_layer import refit_last_layer
from fedsharc.server.training.local_work import local_work
from fedsharc.server.training.trainer import RoundHistory, Trained, adjust_logits, round_scores
from fedsharc.server.training.warm_start import warm_start
from fedsharc.shared.messages import SingleUpdate, TrainNetwork
from fedsharc.shared.settings import Settings
from fedsharc.strategies import Strategy, blaming, checked, strategy_of

_QUORUM = 0.5


def train_network(
    federation: Federation,
    survey: Survey,
    settings: Settings,
    features: Sequence[str],
    stage: str,
    mixtures: Mixtures | None = None,
    previous: Model | None = None,
) -> Trained:
    """`previous` is the larger network that a retraining follows."""
    # Training is on the kept rows, so the teacher's correction for the cap comes off again.
    teacher = previous.shifted(-survey.cap_offsets) if isinstance(previous, Network) and settings.warm_retrain else None
    network = teacher.restricted(features) if teacher else new_network(survey, settings, features)
    local_rounds, fedsgd_rounds = settings.split_rounds(is_warm_retraining=bool(teacher))
    with federation.stage(stage, local_rounds + fedsgd_rounds + settings.refit_steps + settings.shift_logits):
        if mixtures and settings.warm_start_steps:
            network = federation.own_result(Network, partial(warm_start, network, mixtures, settings, teacher))
        rehearsed = mixtures.select(features) if mixtures and settings.rehearsal else None
        trained = _run_rounds(federation, survey, settings.replace(rounds=local_rounds), network, rehearsed, stage)
        if fedsgd_rounds:
            trained = take_fedsgd_rounds(federation, survey, settings, trained, fedsgd_rounds, stage)
        if not trained.rounds_kept:
            federation.notice(f"In the stage '{stage}', no round improved the validation loss, so none was kept.")
        assert isinstance(trained.model, Network)
        network = refit_last_layer(federation, survey, settings, trained.model)
        return replace(trained, model=adjust_logits(federation, survey, settings, network))


def new_network(survey: Survey, settings: Settings, features: Sequence[str], **table_sizes: int) -> Network:
    classes = len(survey.classes)
    shape = Architecture.of_size(settings.size, len(features), classes, settings.tables, settings.direct_path)
    shape = shape.replace(**VARIANTS[settings.model], **(table_sizes if settings.tables else {}))
    return Network(
        features=tuple(features),
        classes=survey.classes,
        encoding=survey.encoding.select(survey.places(features)),
        architecture=shape,
        weights=initial_weights(shape, np.random.default_rng(settings.training_seed)),
    )


def _run_rounds(
    federation: Federation, survey: Survey, settings: Settings, network: Network, mixtures: Mixtures | None, stage: str
) -> Trained:
    strategy, state = strategy_of(settings), Arrays()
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
            change, state = strategy.step(update, state, settings)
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
