"""A site's own version of the shared network, and how it compares. Neither ever leaves the site."""

import numpy as np
import torch

from fedsharc.client.site import Site
from fedsharc.core.limits import MIN_ROWS
from fedsharc.core.records import Arrays
from fedsharc.data.split import Rows
from fedsharc.evaluation.metrics import count_confusion, detection_rate, false_alarm_rate, held_class_f1, tally
from fedsharc.models.folder import Bundle
from fedsharc.models.neural.descent import Examples, LocalBatches, descend, shuffled_batches
from fedsharc.models.neural.local_work import Personalisation
from fedsharc.models.neural.network import Network
from fedsharc.models.neural.runtime import hidden, initial_state, load_module, read_state
from fedsharc.models.newton import hessian, loss_and_gradient, minimise
from fedsharc.models.spec import task_probabilities
from fedsharc.shared.results import PersonalScores

_RIDGE, _NEWTON_STEPS = 30.0, 6
_BATCH = 64
_TUNING_RATE = 0.1  # of the run's, since the weights are good already
_LOCAL_STEPS = 600  # for a network that starts from nothing


def personalise(site: Site, bundle: Bundle, plan: Personalisation, others: Rows) -> tuple[Bundle, list[PersonalScores]]:
    """The personal model, and its scores beside those of the shared one and of one from the site's rows alone.

    `others` are test rows, among which those of the attacks that the site has never seen count.
    """
    shared = bundle.model
    assert isinstance(shared, Network)
    labels = site.labels("train", shared.classes)
    examples = Examples.on(
        site.hardware, shared.encoding.apply(site.values("train", shared.features))[labels >= 0], labels[labels >= 0]
    )
    fresh = shared.replace(**initial_state(shared.architecture, site.rng(plan.seed)))
    models = {
        "shared": shared,
        "personal": _refit_head(site, shared, examples)
        if plan.method == "head"
        else _tune(site, shared, examples, plan),
        "local only": _train(site, fresh, examples, plan, _LOCAL_STEPS, 1, 0),
    }
    scores = [_score(site, name, model, others) for name, model in models.items()]
    profile = bundle.profile.replace(benign_scores=_benign_scores(site, models["personal"]))
    return bundle.replace(model=models["personal"], profile=profile), scores


def describe(scores: list[PersonalScores]) -> str:
    def listed(field: str) -> str:
        found = [(each.model, getattr(each, field)) for each in scores]
        return (
            ", ".join(f"{name} {value:.3f}" for name, value in found if value is not None)
            or "not measured, for lack of rows"
        )

    return (
        f"It is this site's personal model. Held-class F1 on its test rows: {listed('held_class_f1')}. "
        f"Recall of attacks that it never trained on, which it may have forgotten: {listed('unseen_recall')}."
    )


def _refit_head(site: Site, network: Network, examples: Examples) -> Network:
    features = hidden(load_module(network, site.hardware), examples.inputs).cpu().numpy()
    labels, weights = examples.labels.cpu().numpy(), np.ones(len(examples))

    def derivatives(layer: np.ndarray) -> Arrays:
        loss, gradient = loss_and_gradient(layer, features, labels, weights)
        return {"loss": np.array([loss]), "gradient": gradient, "hessian": hessian(layer, features, weights)}

    return network.with_last_layer(minimise(derivatives, network.last_layer, _RIDGE, _NEWTON_STEPS))


def _tune(site: Site, network: Network, examples: Examples, plan: Personalisation) -> Network:
    """Ditto's shared model does not depend on the personal ones, so its objective can be solved once that is final."""
    return _train(site, network, examples, plan, plan.steps, _TUNING_RATE, plan.ditto_lambda * (plan.method == "ditto"))


def _train(
    site: Site, network: Network, examples: Examples, plan: Personalisation, steps: int, rate: float, pull: float
) -> Network:
    def pulled(gradient: torch.Tensor, moved: torch.Tensor) -> torch.Tensor:
        return gradient + pull * moved

    if not len(examples):
        return network
    batches = LocalBatches(examples, shuffled_batches(len(examples), _BATCH, steps, site.rng(plan.seed)))
    descent = plan.descent.replace(learning_rate=rate * plan.descent.learning_rate)
    descend(module := load_module(network, site.hardware), batches, descent, site.hardware, [pulled] * bool(pull))
    return network.replace(**read_state(module))


def _score(site: Site, name: str, network: Network, others: Rows) -> PersonalScores:
    def confusion(rows: Rows) -> np.ndarray:
        return count_confusion(rows.labels, _probabilities(site, network, rows).argmax(axis=1), len(site.classes))

    benign = site.classes.index(site.layout.benign) if site.layout.benign else None
    trained_on = {benign, *np.unique(site.rows.train.labels).tolist()}
    unseen = [
        label
        for label in np.unique(others.labels).tolist()
        if label not in trained_on and site.classes[label] in network.classes
    ]
    own, new = confusion(site.rows.test), confusion(others.take(np.isin(others.labels, unseen)))
    is_enough = own.sum() >= MIN_ROWS
    return PersonalScores(
        site=site.name,
        model=name,
        held_class_f1=held_class_f1(own) if is_enough else None,
        accuracy=np.trace(own) / own.sum() if is_enough else None,
        false_alarm_rate=false_alarm_rate(own, benign) if is_enough else None,
        unseen=[site.classes[label] for label in unseen],
        unseen_recall=np.mean(new[unseen, unseen] / new[unseen].sum(axis=1)) if unseen else None,
        unseen_detection_rate=detection_rate(new, benign),
    )


def _benign_scores(site: Site, network: Network) -> np.ndarray | None:
    """The shared model's would give this one a wrong threshold."""
    if site.layout.benign not in network.classes:
        return None
    rows = site.rows.validation
    binned = tally(rows.labels, _probabilities(site, network, rows))["binned_scores"][
        site.classes.index(site.layout.benign)
    ]
    return binned if binned.sum(axis=1).min() >= MIN_ROWS else None


def _probabilities(site: Site, network: Network, rows: Rows) -> np.ndarray:
    return task_probabilities(network, rows.values, site.columns, site.classes, site.hardware)
