"""Gives real sites a finished model."""

from fedsharc.core.errors import RunError
from fedsharc.core.progress import Progress
from fedsharc.models.folder import Bundle
from fedsharc.server.federation.federation import Federation
from fedsharc.shared.messages.deployment import Deliver
from fedsharc.shared.settings import Settings

_OUTCOMES = {
    "live": "the model is live",
    "cannot alert": "the model waits, as it cannot raise an alert",
    "scores lower": "the model waits, as it scores lower than the live one on the site's validation rows",
    "older": "the model waits, as it is older than the live one. `site promote` there makes it live",
    "not compared": "the model waits, as the site could not compare it with the live one",
    "untold": "the model is stored. Whether it went live would tell of the rows, so only `site models` there says",
}


def deliver(federation: Federation, bundle: Bundle, settings: Settings, progress: Progress) -> None:
    question = Deliver(bundle=bundle, personalise=settings.personalisation(len(bundle.model.classes)))
    try:
        with federation.stage("deliver", 1):
            receipts = federation.inquire(question)
    except RunError as error:
        raise RunError(f"The model and the report are finished, but not every site has the model. {error}") from error
    for outcome, text in _OUTCOMES.items():
        if names := [name for name, receipt in receipts.items() if receipt.outcome == outcome]:
            progress.note(f"{', '.join(names)}: {text}.")
