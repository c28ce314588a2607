"""Whether sites can train together, and how they differ if not."""

from collections.abc import Collection, Iterator, Sequence
from typing import get_args

from pydantic import ValidationError

from fedsharc.core.errors import InputError, RunError
from fedsharc.core.records import unknown_field
from fedsharc.core.version import clash
from fedsharc.data.layouts.window_rules import describe_rule
from fedsharc.shared.envelope import Envelope
from fedsharc.shared.messages.question import OPTIONAL, Consent, SiteInfo


def check_site_info(reply: Envelope) -> None:
    if reason := clash("the coordinator", reply.header.get("version"), reply.header.get("protocol")):
        raise RunError(reason)
    try:
        SiteInfo(**reply.header)
    except ValidationError as error:
        if unknown := unknown_field(error):
            version = reply.header.get("version")
            raise RunError(f"its fedsharc {version} uses `{unknown}`, which is new. Upgrade the coordinator") from error
        raise RunError("its first reply is damaged") from error


def check_agreement(infos: Sequence[SiteInfo]) -> None:
    """The sites that differ from the commonest kind are the ones to blame."""
    usual = infos[0]
    if any(differences(info, usual) for info in infos):
        usual = max(infos, key=lambda one: sum(not differences(other, one) for other in infos))
        faults = [f"{info.site}: {found}." for info in infos if (found := differences(info, usual))]
        raise InputError("\n".join([*faults, "Give all sites rows of one layout, or leave those out with --without."]))


def differences(info: SiteInfo, usual: SiteInfo) -> str:
    """Empty if the two can train together."""
    found = "; ".join(_differences(info, usual))
    if found and info.layout.name != usual.layout.name:
        return f"reads {info.layout.name} rows, and {usual.site} reads {usual.layout.name}. It {found}"
    return found and f"unlike {usual.site}, it {found}"


def _differences(info: SiteInfo, usual: SiteInfo) -> Iterator[str]:
    for aspect in ("columns", "classes"):
        own, theirs = getattr(info, aspect), getattr(usual, aspect)
        if lacking := [name for name in theirs if name not in own]:
            yield f"lacks the {aspect} {', '.join(lacking)}"
        if extra := [name for name in own if name not in theirs]:
            yield f"has the {aspect} {', '.join(extra)}"
        if own != theirs and not (lacking or extra):
            yield f"has the {aspect} in another order"
    if info.layout.window != usual.layout.window:
        yield f"has {describe_rule(info.layout.window)}, not {describe_rule(usual.layout.window)}"
    for key in ("labels", "benign", "categorical"):
        if info.classes == usual.classes and getattr(info.layout, key) != getattr(usual.layout, key):
            yield f"has another `{key}` in its layout"


def check_consents(infos: Sequence[SiteInfo], needed: Collection[Consent]) -> list[str]:
    """Raises InputError if a policy rules the run out. Returns a warning for each refusal that weakens it."""
    warnings = []
    for consent in get_args(Consent):
        names = ", ".join(info.site for info in infos if consent in info.refuses)
        if names and consent in needed:
            raise InputError(f"{names}: its policy refuses `{consent}`. Choose another model or strategy, or ask them.")
        if names and consent in OPTIONAL and consent != "own_scores":
            warnings.append(f"The policy of {names} refuses `{consent}`, so the run may have to do without it.")
    return warnings
