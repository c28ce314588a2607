"""The stages that read rows, under differential privacy."""

from functools import partial

from fedsharc.server.dp.budget import BudgetAllocator
from fedsharc.server.dp.scores import evaluate_privately, explain_privately
from fedsharc.server.dp.survey import survey_privately
from fedsharc.server.dp.training import train_privately
from fedsharc.server.dp.trees import train_trees_privately
from fedsharc.server.federation.federation import Federation
from fedsharc.server.stages.stages import Stages
from fedsharc.shared.results import Origin
from fedsharc.shared.settings import Settings


def private_stages(federation: Federation, settings: Settings, origin: Origin | None) -> Stages:
    allocator = BudgetAllocator(federation, settings)
    return Stages(
        partial(survey_privately, federation, allocator, origin.test_classes if origin else None),
        partial(train_privately if settings.is_network else train_trees_privately, allocator=allocator),
        partial(explain_privately, allocator=allocator),
        partial(evaluate_privately, allocator=allocator),
        allocator.statement,
    )
