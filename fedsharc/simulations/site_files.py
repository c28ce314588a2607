"""A partition as files: a list of where each row went, or each site's rows themselves."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
import pandas as pd

from fedsharc.server.run_folder import check_unused
from fedsharc.shared.data.split import PARTS
from fedsharc.shared.errors import InputError
from fedsharc.shared.results import Origin
from fedsharc.shared.settings import resolve_settings
from fedsharc.simulations.assignment import Assignment, assign

PARTITION = "partition.parquet"


def write_partition(assignment: Assignment, out: Path) -> None:
    """Each row's file, place in it, label, part and site. It holds no feature values."""
    rows = assignment.dataset.tags[["file", "row", "label"]].assign(
        part=np.array(PARTS)[assignment.parts], site=np.array(assignment.names)[assignment.sites]
    )
    rows.to_parquet(out / PARTITION, index=False)


def split_into_files(changes: Mapping[str, Any], config: Path | None, out: Path) -> tuple[pd.DataFrame, Origin]:
    """Write `train/SITE.parquet` and `test/SITE.parquet`, and return each site's rows in each part.

    A training file holds the validation rows too: the same split seed parts them again.
    """
    settings = resolve_settings(changes, config)
    check_unused(out)
    assignment = assign(settings)
    dataset, layout = assignment.dataset, assignment.dataset.layout
    frame = pd.DataFrame(dataset.rows.values, columns=dataset.columns).join(dataset.tags.filter(layout.artefacts))
    frame = frame[list(layout.columns)].assign(**{layout.label_column: dataset.tags["label"]})
    is_test = assignment.parts == PARTS.index("test")
    try:
        for folder, chosen in (("train", ~is_test), ("test", is_test)):
            (out / folder).mkdir(parents=True)
            for index, name in enumerate(assignment.names):
                # A site's name may come from a cell, and must not lead out of the folder or hide the file.
                file = out / folder / f"{quote(name, safe=' ').replace('.', '%2E')}.parquet"
                frame[chosen & (assignment.sites == index)].to_parquet(file, index=False)
    except OSError as error:
        raise InputError(f"{out}: cannot be written ({error.strerror}). Choose another --out.") from error
    counts = pd.crosstab(np.array(assignment.names)[assignment.sites], np.array(PARTS)[assignment.parts])
    return counts.reindex(columns=PARTS, fill_value=0), assignment.origin
