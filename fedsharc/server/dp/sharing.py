"""How one noise is divided among the sites."""

import math
from collections.abc import Sequence

from fedsharc.core.errors import InputError
from fedsharc.core.limits import MIN_COHORT
from fedsharc.privacy.secure_aggregation import threshold
from fedsharc.shared.messages.question import Sharing, SiteInfo
from fedsharc.shared.settings import Settings


def sharing_among(infos: Sequence[SiteInfo], settings: Settings) -> Sharing | None:
    """None for each site's own noise. The most wary site's policy decides how many colluders are assumed."""
    if settings.noise == "own":
        return None
    sites, colluders = len(infos), max(settings.colluders, *(info.colluders for info in infos))
    cohort = max(math.ceil(settings.noise_cohort * sites - 1e-9), threshold(sites), MIN_COHORT)
    if colluders >= threshold(sites):
        raise InputError(
            f"noise: {colluders} colluders among {sites} sites could unmask any one of them, so a shared noise would "
            "protect nobody. Use --noise own, add sites, or lower `colluders` in the settings or the sites' policies."
        )
    return Sharing(cohort=cohort, parts=cohort - colluders)
