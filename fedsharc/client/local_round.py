"""A site's round, as a user's own strategy sees it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fedsharc.client.site import Site
from fedsharc.core.errors import OwnCodeError
from fedsharc.core.records import Arrays
from fedsharc.models.neural.descent import Correction, LocalBatches, Penalty, batch_loss, descend, sorted_parameters
from fedsharc.models.neural.own_network import OwnNetwork
from fedsharc.models.neural.runtime import Module, seeded, set_training
from fedsharc.shared.messages.network import OWN_SUM, TrainNetwork
from fedsharc.strategies import load_strategy


class LocalRound:
    """What a strategy's `local` gets at a site.

    `model` is a copy of the network with the shared weights. Your own module is as you wrote it.

    `name` is the site's, `index` the round's, from 0 up to `rounds`, and `params` are the strategy's. `class_rows`
    counts the site's training rows [classes], and `learning_rate` is this round's.

    `state` is a dict of tensors that stays at the site from round to round, and is empty at the start of each training.
    `shared` holds those that the coordinator broadcast.

    >>> def local(site):
    ...     site.train(penalty=lambda inputs, labels, logits: 0.01 * logits.square().mean())
    """

    def __init__(
        self,
        site: Site,
        question: TrainNetwork,
        model: Module,
        batches: LocalBatches,
        corrections: Sequence[Correction],
    ) -> None:
        assert question.local
        self._hardware, self._descent, self._batches, self._corrections = (
            site.hardware,
            question.work.descent,
            batches,
            corrections,
        )
        self.name, self.index, self.rounds = site.name, question.round, question.local.rounds
        self.model, self._head = writable_copy(model)
        if isinstance(model, OwnNetwork):
            examples = replace(batches.examples, inputs=model.standardised(batches.examples.inputs))
            self._batches = replace(batches, examples=examples)
        self.took_usual_steps = False
        self.params, self.learning_rate = deepcopy(question.local.params), self._descent.learning_rate
        self.class_rows = np.bincount(
            site.labels("train", question.network.classes), minlength=len(question.network.classes)
        )
        self.state: dict[str, Any] = {}
        self.shared, self.losses = self._tensors(question.local.broadcast), list[float]()

    def train(self, penalty: Penalty | None = None, correct: Correction | None = None) -> None:
        """Takes the round's usual steps.

        `penalty(inputs, labels, logits)` returns a number to add to a batch's loss. `correct(gradient, moved)` returns
        the gradient to step along [weights], given how far the weights have moved.

        >>> def local(site):
        ...     site.train(correct=lambda gradient, moved: gradient + 0.1 * moved)
        """
        corrections, self.took_usual_steps = [*self._corrections, *filter(None, [correct])], True
        self.losses.append(descend(self.model, self._batches, self._descent, self._hardware, corrections, penalty))

    def batches(self) -> Iterator[tuple[Tensor, Tensor]]:
        """The round's inputs and labels, for a loop of your own. The model is in training mode meanwhile.

        >>> def local(site):
        ...     print([len(labels) for inputs, labels in site.batches()])
        """
        for batch in self._batches:
            set_training(self.model, len(batch) > 1)
            yield batch.inputs, batch.labels
        set_training(self.model, False)

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        """The run's loss of a batch, as one number. The round reports the mean of these.

        >>> def local(site):
        ...     for inputs, labels in site.batches():
        ...         site.loss(site.model(inputs), labels).backward()
        """
        loss = batch_loss(self.model, self._batches, self._descent)(logits, labels)
        self.losses.append(loss.item())
        return loss

    def vector(self) -> Tensor:
        """A copy of the model's weights [weights], in the order of an update. No gradient flows through it.

        >>> def local(site):
        ...     site.state["before"] = site.vector()
        """
        return nn.utils.parameters_to_vector(vars(self.model)["in_order"]).detach()

    def hidden(self, inputs: Tensor, model: nn.Module | None = None) -> Tensor:
        """What the last linear layer sees [rows, units], in `model` or else in the site's. Without one, the logits.

        >>> def local(site):
        ...     site.train(penalty=lambda inputs, labels, logits: 0.01 * site.hidden(inputs).square().mean())
        """
        model, seen = self.model if model is None else model, list[Tensor]()
        if self._head is None:
            return model(inputs)
        with model.get_submodule(self._head).register_forward_pre_hook(lambda _, given: seen.append(given[0])):
            model(inputs)
        return seen[-1]

    def frozen(self, weights: Mapping[str, Tensor] | None = None) -> nn.Module:
        """A copy of the model that does not learn, with the `weights` of a `state_dict` if any are given.

        >>> def local(site):
        ...     previous = site.frozen(site.state)
        """
        copy = deepcopy(self.model).requires_grad_(False).eval()
        if weights and len(copy.load_state_dict(weights, strict=False).unexpected_keys) == len(weights):
            raise KeyError(f"the model has none of these weights, such as {next(iter(weights))}")
        return copy

    def _tensors(self, arrays: Arrays) -> dict[str, Tensor]:
        return {name: torch.tensor(array, device=self._hardware.device) for name, array in arrays.items()}


def writable_copy(model: Module) -> tuple[nn.Module, str | None]:
    """And its last linear layer's name. The model itself serves other sites and runs, so no hook may stay on it."""
    copy = deepcopy(model)
    about = {"in_order": sorted_parameters(copy)} | {name: vars(model)[name] for name in ("own_loss", "is_random")}
    written, head = (copy.take_apart(), copy.head_name) if isinstance(copy, OwnNetwork) else (copy, "output")
    vars(written).update(about)
    return written, head


def take_own_round(
    site: Site, question: TrainNetwork, model: Module, batches: LocalBatches, corrections: Sequence[Correction]
) -> tuple[float, Arrays]:
    """The mean loss, and the strategy's own sums."""
    assert question.local
    local: Callable[[LocalRound], Any] | None = load_strategy(question.local.strategy).local
    seen, slot = LocalRound(site, question, model, batches, corrections), f"strategy {question.training}"
    stored = site.secrets.get(slot) or {"round": np.array([-1])}
    # A repeated question must start from where the first one did.
    which = "after " if stored["round"][0] < question.round else "before "
    before = {name.removeprefix(which): array for name, array in stored.items() if name.startswith(which)}
    seen.state = seen._tensors(
        {name.removesuffix(" ()"): array[0] if name.endswith(" ()") else array for name, array in before.items()}
    )
    try:
        with seeded(batches.seed, site.hardware.device):
            returned = (local and local(seen)) or {}
        if corrections and not seen.took_usual_steps:
            raise ValueError("proximal_mu and control_variates act only within `site.train`, which it did not call")
        if isinstance(returned, Mapping) and (unlisted := returned.keys() - question.local.sums.keys()):
            raise KeyError(f"it returned {min(unlisted)}, which the strategy's `sums` does not name")
        model.load_written(seen.model) if isinstance(model, OwnNetwork) else model.load_state_dict(
            seen.model.state_dict()
        )
        after = {
            name + " ()" * (not _array(value).ndim): np.atleast_1d(_array(value)) for name, value in seen.state.items()
        }
        sums = {OWN_SUM + name: _array(returned[name]).reshape(shape) for name, shape in question.local.sums.items()}
    except Exception as error:
        raise OwnCodeError("the strategy's `local`", error) from error
    named = {
        f"{when} {name}": array for when, own in (("before", before), ("after", after)) for name, array in own.items()
    }
    site.secrets[slot] = named | {"round": np.array([question.round])}
    return float(np.mean(seen.losses or 0)), sums


def _array(value: Any) -> np.ndarray:
    """float64 is not on every device."""
    if isinstance(value, Mapping):
        raise TypeError("`site.state` holds tensors and numbers, and no dict within it")
    tensor = torch.as_tensor(value).detach().cpu()
    return (tensor.float() if tensor.is_floating_point() else tensor).numpy().copy()
