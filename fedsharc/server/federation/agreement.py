"""Whether sites can train together, and how they differ if not."""

from collections.abc import Iterator, Sequence
from typing import get_args

from pydantic import ValidationError

from fedsharc.core.errors import InputError, RunError
from fedsharc.core.version import __version__
from fedsharc.data.layouts.window_rules import describe_rule
from fedsharc.shared.envelope import Envelope
from fedsharc.shared.messages import OPTIONAL, Consent, SiteInfo
from fedsharc.shared.settings import Settings
from fedsharc.strategies import load_strategy


def check_site_info(reply: Envelope) -> None:
    if (version := reply.header.get("version")) != __version__:
        raise RunError(f"it runs fedsharc {version}. Install {__version__} there")
    try:
        SiteInfo(**reply.header)
    except ValidationError as error:
        raise RunError("its greeting is damaged") from error


def check_agreement(greetings: Sequence[SiteInfo]) -> None:
    """The sites that differ from the commonest kind are the ones to blame."""
    usual = greetings[0]
    if any(differences(greeting, usual) for greeting in greetings):
        usual = max(greetings, key=lambda one: sum(not differences(other, one) for other in greetings))
        faults = [f"{greeting.site}: {found}." for greeting in greetings if (found := differences(greeting, usual))]
        raise InputError("\n".join([*faults, "Give all sites rows of one layout, or leave those out with --without."]))


def differences(greeting: SiteInfo, usual: SiteInfo) -> str:
    """Empty if the two can train together."""
    found = "; ".join(_differences(greeting, usual))
    if found and greeting.layout.name != usual.layout.name:
        return f"reads {greeting.layout.name} rows, and {usual.site} reads {usual.layout.name}. It {found}"
    return found and f"unlike {usual.site}, it {found}"


def _differences(greeting: SiteInfo, usual: SiteInfo) -> Iterator[str]:
    for aspect in ("columns", "classes"):
        own, theirs = getattr(greeting, aspect), getattr(usual, aspect)
        if lacking := [name for name in theirs if name not in own]:
            yield f"lacks the {aspect} {', '.join(lacking)}"
        if extra := [name for name in own if name not in theirs]:
            yield f"has the {aspect} {', '.join(extra)}"
        if own != theirs and not (lacking or extra):
            yield f"has the {aspect} in another order"
    if greeting.layout.window != usual.layout.window:
        yield f"has {describe_rule(greeting.layout.window)}, not {describe_rule(usual.layout.window)}"
    for key in ("labels", "benign", "categorical"):
        if greeting.classes == usual.classes and getattr(greeting.layout, key) != getattr(usual.layout, key):
            yield f"has another `{key}` in its layout"


def check_consents(greetings: Sequence[SiteInfo], settings: Settings) -> list[str]:
    """Raises InputError if a policy rules the run out. Returns a warning for each refusal that weakens it."""
    needs = {"trees": settings.family != "network", "single_updates": bool(load_strategy(settings.strategy).combine)}
    warnings = []
    for consent in get_args(Consent):
        names = ", ".join(greeting.site for greeting in greetings if consent in greeting.refuses)
        if names and needs.get(consent):
            raise InputError(f"{names}: its policy refuses `{consent}`. Choose another model or strategy, or ask them.")
        if names and consent in OPTIONAL and consent != "own_scores":
            warnings.append(f"The policy of {names} refuses `{consent}`, so the run may have to do without it.")
    return warnings
