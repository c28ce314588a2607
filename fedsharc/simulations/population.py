"""From the user's rows to simulated sites: read, split, then deal."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from fedsharc.client.site import Site
from fedsharc.shared.data.rows import Rows, read_dataset
from fedsharc.shared.data.split import MOST_COPIES, Split, assign_parts, first_copies
from fedsharc.shared.data.tables import Table, find_files, read_table
from fedsharc.shared.errors import InputError
from fedsharc.shared.hardware import choose_hardware
from fedsharc.shared.results import Origin
from fedsharc.shared.settings import Settings
from fedsharc.simulations.partitions import deal
from fedsharc.simulations.synthetic import synthetic_traffic

DATAFRAME = "<DataFrame>"  # stands in the settings for rows that were passed in memory


@dataclass(frozen=True)
class Population:
    layout: str
    columns: tuple[str, ...]
    classes: tuple[str, ...]
    sites: dict[str, Split]
    origin: Origin

    def only(self, index: int) -> "Population":
        """Without the other sites' rows."""
        name = list(self.sites)[index]
        return Population(self.layout, self.columns, self.classes, {name: self.sites[name]}, self.origin)

    def open_sites(self, settings: Settings) -> list[Site]:
        """The sites, on this machine's hardware."""
        hardware = choose_hardware(settings.device, settings.precision, settings.threads)
        return [
            Site(name, self.layout, self.columns, self.classes, rows, hardware) for name, rows in self.sites.items()
        ]


def populate(settings: Settings, data: pd.DataFrame | None = None, test: pd.DataFrame | None = None) -> Population:
    """The frames, where given, take the place of the settings' paths. With neither, traffic is synthetic."""
    tables = _tables(settings.data, data) if settings.data else [Table(synthetic_traffic(), "synthetic traffic")]
    dataset = read_dataset(tables, settings.task, settings.keep_artefacts)
    rows = dataset.rows.take(first_copies(dataset.rows))
    left_out = dataset.left_out + Counter({f"copy of a row beyond {MOST_COPIES}": len(dataset.rows) - len(rows)})
    parts = assign_parts(rows, settings.split_seed, with_test=not settings.test)
    test_rows, overlap = rows.take(parts == 2), None
    if settings.test:
        given = read_dataset(_tables(settings.test, test), settings.task, settings.keep_artefacts, dataset.layout)
        test_rows, overlap = given.rows, _overlap(given.rows, rows)
        left_out += Counter({f"{reason} among the test rows": lines for reason, lines in given.left_out.items()})
    dealt = deal(Split(rows.take(parts == 0), rows.take(parts == 1), test_rows), len(dataset.classes), settings)
    origin = Origin(
        synthetic=not settings.data,
        files=[Path(path).name for path in settings.data],
        test_files=[Path(path).name for path in settings.test],
        left_out=left_out,
        test_rows_in_training=overlap,
    )
    names = [f"site-{index + 1:0{len(str(len(dealt)))}}" for index in range(len(dealt))]
    return Population(
        dataset.layout.name, dataset.columns, dataset.classes, dict(zip(names, dealt, strict=True)), origin
    )


def _tables(paths: Sequence[str], frame: pd.DataFrame | None) -> Iterable[Table]:
    if frame is not None:
        return [Table(frame, "the DataFrame")]
    if any(Path(path).name == DATAFRAME for path in paths):
        raise InputError("These settings are of a run on a DataFrame, which they do not hold. Give the rows again.")
    return map(read_table, find_files(paths))


def _overlap(test: Rows, rest: Rows) -> int:
    return int(np.isin(test.hashes, rest.hashes).sum())
