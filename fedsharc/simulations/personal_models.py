"""Each simulated site's personal model. With all test rows at hand, a simulation can tell what each forgot."""

import shutil
from collections.abc import Callable
from pathlib import Path

from fedsharc.models.folder import Bundle, write_bundle
from fedsharc.shared.results import Summary
from fedsharc.shared.settings import Settings
from fedsharc.simulations.population import Population
from fedsharc.simulations.site_files import site_file_name

PERSONAL = "personal"


def personalise_sites(
    populate: Callable[[], Population], settings: Settings, out: Path, summary: Summary, bundle: Bundle, run: str
) -> Summary:
    if not (plan := settings.personalisation(len(bundle.model.classes))):
        return summary
    from fedsharc.client.personalisation import personalise  # it loads PyTorch

    population, scores = populate(), []
    test = population.pooled("test")
    shutil.rmtree(out / PERSONAL, ignore_errors=True)  # of an earlier try at this very step
    (out / PERSONAL).mkdir()
    for site in population.open_sites(settings):
        own, found = personalise(site, bundle, plan, test)
        write_bundle(own, out / PERSONAL / Path(site_file_name(site.name)).stem, run)
        scores += found
    return summary.replace(personal=scores)
