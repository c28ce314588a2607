"""What a simulation knows from reading the files, a coordinator of real sites must ask for."""

import numpy as np

from fedsharc.server.cohort import RealSites
from fedsharc.server.federation import Federation
from fedsharc.shared.data.split import Cap
from fedsharc.shared.messages import Greeting, Headcount
from fedsharc.shared.results import Origin


def count_heads(federation: Federation, real: RealSites, greeting: Greeting) -> Origin:
    """Set the cap's keep-rates, which go to the sites with every later message."""
    settings, layout = real.settings, greeting.layout
    totals = federation.total(Headcount(classes=len(greeting.classes)))
    cap = Cap.at(settings.class_cap, totals["training_rows"], settings.split_seed)
    # The model will lack a class that nobody holds now, so a site that joins later must not train on it.
    real.terms = real.terms.replace(keep_rates=tuple(np.where(totals["training_rows"], cap.keep_rates, 0).tolist()))
    notes, left_out, tested = cap.notes(greeting.classes, settings.class_cap), {}, totals["sites_with_test_files"][0]
    if tested:
        notes.append(
            f"{tested} of {len(federation.sites)} sites named their own test rows. Only each site's own training "
            "rows were searched for copies of those."
        )
    if lines := totals["lines_left_out"][0]:
        left_out["at the sites, where `fedsharc site check` says why"] = lines
    unused = layout.identifiers | layout.artefacts
    return Origin(
        synthetic=bool(totals["synthetic_sites"][0]),
        files=[],
        test_files=[],
        left_out=left_out,
        test_rows_in_training=totals["test_rows_in_training"][0] if tested else None,
        dropped={name: reason for name, reason in unused.items() if name not in greeting.columns},
        notes=notes,
        real_sites=True,
    )
