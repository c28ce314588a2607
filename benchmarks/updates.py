"""`--from` beside a fresh run: on new rows and sites, and on a new attack whose predecessors' rows are gone."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import numpy as np
import pandas as pd
import typer

import fedsharc
from fedsharc.data.layouts.layout import Layout

_SKEWED = {"partition": "dirichlet", "dirichlet_alpha": 0.1, "figure_files": False}


def updates(
    train: Path,
    test: Path,
    model: Annotated[list[str] | None, typer.Option(help="Default: network and boosting.")] = None,
    new: Annotated[list[str] | None, typer.Option(help="The class that comes late. Default: Spoofing.")] = None,
    seeds: int = 3,
) -> None:
    """The first month has a random half of the rows at 7 sites, and the second all of them at 10."""
    rows, tests = pd.read_parquet(train), pd.read_parquet(test)
    for kind in model or ("network", "boosting"):
        for seed in range(seeds):
            with TemporaryDirectory() as folder:
                settings = _SKEWED | {"test": tests, "model": kind, "seed": seed}
                layout = _more_rows(rows, Path(folder), settings)
                for name in new or ["Spoofing"]:
                    _new_class(rows, layout, name, Path(folder, name), settings)


def _more_rows(rows: pd.DataFrame, out: Path, settings: dict[str, Any]) -> Layout:
    first = fedsharc.simulate(
        rows.sample(frac=0.5, random_state=settings["seed"]), sites=7, out=out / "first", **settings
    )
    fresh = fedsharc.simulate(rows, out=out / "fresh", **settings)
    update = fedsharc.simulate(rows, from_run=first.path, out=out / "update", **settings)
    costs = [(run.summary.exchanges, sum(run.summary.bytes_per_site.values()) / 1e6) for run in (fresh, update)]
    print(
        f"{settings['model']}, seed {settings['seed']}: macro-F1 first {first.scores.macro_f1:.3f}, "
        f"fresh {fresh.scores.macro_f1:.3f}, update {update.scores.macro_f1:.3f}; exchanges {costs[1][0]} of "
        f"{costs[0][0]}; MB {costs[1][1]:.0f} of {costs[0][1]:.0f}",
        flush=True,
    )
    print("  fresh F1: " + ", ".join(f"{name} {f1:.3f}" for name, f1 in fresh.per_class["f1"].items()))
    return fresh.model.bundle.layout


def _new_class(rows: pd.DataFrame, layout: Layout, name: str, out: Path, settings: dict[str, Any]) -> None:
    """In the second month, four sites hold benign rows, and one of them the new class too."""
    first = fedsharc.simulate(rows, leave_out=name, out=out / "first", **settings)
    labels = rows[next(column for column in rows if column.lower() == layout.label_column[0].lower())].astype(str)
    spelled = dict(zip(labels.unique(), layout.find_labels(labels.unique()), strict=True))
    classes, benign = labels.map(spelled).map(layout.class_of_label("category")), layout.benign
    sites = {f"site-{index}": rows[classes == benign].iloc[index::4] for index in range(4)}
    sites["site-0"] = pd.concat([sites["site-0"], rows[classes == name]])
    own = {key: value for key, value in settings.items() if key not in ("partition", "dirichlet_alpha")}
    update = fedsharc.simulate(sites, from_run=first.path, out=out / "update", **own)
    # On the old classes' test rows alone, since the first model could not but misname the new class's.
    old = [each for each in first.confusion.index if each != name]
    before, after = (np.mean(_f1(run.confusion.loc[old])[old]) for run in (first, update))
    on_all = [run.per_class["f1"][old].mean() for run in (first, update)]
    print(
        f"  {name} comes late: its F1 {update.per_class['f1'][name]:.3f}; the old classes' mean F1 {before:.3f} to "
        f"{after:.3f} on their own rows, {on_all[0]:.3f} to {on_all[1]:.3f} on all",
        flush=True,
    )


def _f1(confusion: pd.DataFrame) -> pd.Series:
    hits = pd.Series({name: confusion.loc[name, name] for name in confusion.index})
    return 2 * hits / (confusion.sum(axis=1) + confusion.sum(axis=0))
