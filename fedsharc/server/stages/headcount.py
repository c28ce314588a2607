"""What a simulation knows from reading the files, a coordinator of real sites must ask for."""

from collections.abc import Sequence

import numpy as np

from fedsharc.data.split import Cap
from fedsharc.server.federation.cohort import RealSites
from fedsharc.server.federation.federation import Federation
from fedsharc.shared.messages.deployment import Headcount
from fedsharc.shared.messages.question import SiteInfo
from fedsharc.shared.results import Origin


def count_heads(federation: Federation, real: RealSites, infos: Sequence[SiteInfo]) -> Origin:
    """Set the cap's keep-rates, which go to the sites with every later message."""
    settings, info = real.settings, infos[0]
    totals = federation.total(Headcount(classes=len(info.classes)))
    cap = Cap.at(settings.class_cap, totals["training_rows"], settings.split_seed)
    # The model will lack a class that nobody holds now, so a site that joins later must not train on it.
    real.config = real.config.replace(keep_rates=tuple(np.where(totals["training_rows"], cap.keep_rates, 0).tolist()))
    origin = origin_of(infos)
    notes, left_out = cap.notes(info.classes, settings.class_cap), {}
    if origin.has_test_files:
        notes.append("Only each site's own training rows were searched for copies of the test rows that it named.")
    if sampling := sum(each.samples_rows for each in infos):
        notes.append(
            f"{sampling} of {len(infos)} sites trained on a secret nine tenths of their training rows, and on no "
            "class of which they hold under 3, so that totals do not subtract. Another run will differ a little."
        )
    if lines := int(totals["lines_left_out"][0]):
        left_out["at the sites, where `fedsharc site check` says why"] = lines
    overlap = int(totals["test_rows_in_training"][0]) if origin.has_test_files else None
    return origin.replace(left_out=left_out, test_rows_in_training=overlap, notes=notes)


def origin_of(infos: Sequence[SiteInfo]) -> Origin:
    """All that can be said without asking about rows."""
    layout, columns = infos[0].layout, infos[0].columns
    return Origin(
        synthetic=any(info.synthetic for info in infos),
        files=[],
        test_files=[],
        has_test_files=any(info.has_test_files for info in infos),
        left_out={},
        test_rows_in_training=None,
        dropped={name: why for name, why in (layout.identifiers | layout.artefacts).items() if name not in columns},
        notes=[],
        real_sites=True,
    )
