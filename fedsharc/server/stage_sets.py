"""The two forms of the stages: on exact sums, and under differential privacy."""

from collections.abc import Sequence
from dataclasses import replace

from fedsharc.models.spec import Model
from fedsharc.server.dp import survey as private_survey
from fedsharc.server.dp.budget import BudgetAllocator
from fedsharc.server.dp.scores import evaluate_privately, explain_privately
from fedsharc.server.dp.training import shift_privately, train_privately
from fedsharc.server.federation.federation import Federation
from fedsharc.server.stages.evaluation import Candidate, Evaluation, evaluate
from fedsharc.server.stages.explanation import explain
from fedsharc.server.stages.mixtures import fit_mixtures
from fedsharc.server.stages.selection import heed_expert, select_by_histograms, select_features
from fedsharc.server.stages.survey import take_survey
from fedsharc.server.training.boosting import train_boosting
from fedsharc.server.training.forest import train_forest
from fedsharc.server.training.network import train_network
from fedsharc.server.training.trainer import Trained, Trainer
from fedsharc.shared.results import Importance, Origin, Privacy, VoteResult
from fedsharc.shared.settings import Settings

_TRAINERS: dict[str, Trainer] = {"network": train_network, "forest": train_forest, "boosting": train_boosting}


class ExactStages:
    """Making one takes the survey."""

    def __init__(self, federation: Federation, settings: Settings, trainer: Trainer | None = None) -> None:
        self._federation, self._settings, self._train = federation, settings, trainer or _TRAINERS[settings.family]
        self.survey = heed_expert(take_survey(federation, settings), settings)
        self._mixtures = fit_mixtures(federation, self.survey, settings) if settings.needs_mixtures else None

    def select(self) -> tuple[tuple[str, ...], VoteResult | None]:
        return select_features(self._federation, self.survey, self._settings, self._mixtures)

    def train(self, features: Sequence[str], stage: str, previous: Model | None = None) -> Trained:
        return self._train(self._federation, self.survey, self._settings, features, stage, self._mixtures, previous)

    def explain(self, model: Model, stage: str) -> Importance:
        return explain(self._federation, self.survey, model, self._settings.training_seed, stage)

    def evaluate(self, candidates: Sequence[Candidate]) -> Evaluation:
        return evaluate(self._federation, self.survey, candidates)

    def privacy(self) -> Privacy:
        return Privacy(
            masked=self._settings.masking, single_updates="single_updates" in self._federation.history.disclosed
        )


class PrivateStages:
    def __init__(self, federation: Federation, settings: Settings, origin: Origin | None) -> None:
        self._federation, self._settings, self._allocator = federation, settings, BudgetAllocator(federation, settings)
        test_classes = origin.test_classes if origin else None
        self.survey = heed_expert(private_survey.take_survey(federation, self._allocator, test_classes), settings)
        self._unshifted: Model | None = None  # the latest model as it was trained, from which a retraining goes on

    def select(self) -> tuple[tuple[str, ...], VoteResult | None]:
        return select_by_histograms(self.survey, self._settings)

    def train(self, features: Sequence[str], stage: str, previous: Model | None = None) -> Trained:
        context = self._federation, self._allocator, self.survey
        trained = train_privately(*context, self._settings, features, stage, previous and self._unshifted)
        self._unshifted = trained.model
        if not self._settings.shift_logits:
            return trained
        return replace(trained, model=shift_privately(*context, trained.model, f"shift {len(features)}"))

    def explain(self, model: Model, stage: str) -> Importance:
        return explain_privately(
            self._federation, self._allocator, self.survey, model, self._settings.training_seed, stage
        )

    def evaluate(self, candidates: Sequence[Candidate]) -> Evaluation:
        return evaluate_privately(self._federation, self._allocator, self.survey, candidates)

    def privacy(self) -> Privacy:
        return self._allocator.statement()
