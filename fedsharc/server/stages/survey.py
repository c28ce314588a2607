"""Stage 1: agree on columns and classes, and derive one encoding from summed counts."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from fedsharc.core.errors import TooFewRowsError
from fedsharc.core.limits import MIN_ROWS
from fedsharc.data.layouts.layout import Layout
from fedsharc.data.split import PARTS, Cap
from fedsharc.features import histograms
from fedsharc.features.encoding import Encoding, RankEncoding, StandardEncoding
from fedsharc.features.histograms import REFINEMENTS, Distribution
from fedsharc.features.smoothing import smooth
from fedsharc.server.federation.cohort import RealSites
from fedsharc.server.federation.federation import Federation
from fedsharc.shared.messages.deployment import Headcount
from fedsharc.shared.messages.question import SiteInfo
from fedsharc.shared.messages.survey import Categories, Census, Histograms, Moments
from fedsharc.shared.results import Origin
from fedsharc.shared.settings import Settings

MAX_EXCHANGES = 6 + REFINEMENTS  # the site's info, the headcount, the census, histograms, categories and moments


@dataclass(frozen=True)
class Survey:
    site_infos: list[SiteInfo]
    layout: Layout
    task_classes: tuple[str, ...]
    rows: np.ndarray  # [part, task class]
    classes: tuple[str, ...]  # those with training rows
    set_aside: np.ndarray  # training rows of each of them that the cap did not keep
    features: tuple[str, ...]
    useless: dict[str, str]  # column -> why it is no feature
    distribution: Distribution  # over `classes` and `features`, as sites and the model folder may have it
    counted: Distribution  # the same before smoothing. It would show rare classes' rows, so it is never sent or stored
    encoding: Encoding
    origin: Origin | None  # from real sites
    span: np.ndarray | None = None  # [lowest and highest, features]: bounds on all counted rows. Never sent or stored
    hidden: tuple[str, ...] = ()  # classes that may have test rows, though the noise hides them in every count

    @property
    def class_rows(self) -> np.ndarray:
        """Training rows of each of `classes`."""
        return self.distribution.class_rows

    @property
    def cap_offsets(self) -> np.ndarray:
        """What to add to the logits of a model of the kept rows, to make it one of all the rows."""
        return np.log1p(self.set_aside / self.class_rows)

    def places(self, features: Sequence[str]) -> list[int]:
        return [self.features.index(name) for name in features]


def take_survey(federation: Federation, settings: Settings, needed: Collection[str] = ()) -> Survey:
    """The columns `needed` are features even if they look useless in these rows."""
    with federation.stage("survey", 3 + REFINEMENTS + (settings.encoding == "standard") + bool(federation.real)):
        infos = federation.greet()
        layout, columns, classes = infos[0].layout, infos[0].columns, infos[0].classes
        origin = count_heads(federation, federation.real, infos) if federation.real else None
        census = federation.total(Census(classes=len(classes), columns=len(columns)))
        _check_rows(census["rows"], classes, bool(settings.from_run))
        if not settings.smote:  # whose rows nobody has counted
            federation.bound_rows(int(census["rows"][0].sum()))
        trained, asked = np.flatnonzero(census["rows"][0]), census["rows"][0] >= MIN_ROWS

        grid = histograms.first_grid(len(columns))
        counts = federation.total(Histograms(asked=asked, grid=grid))["counts"]
        for _ in range(REFINEMENTS):
            grid = histograms.refine(grid, counts)
            counts = federation.total(Histograms(asked=asked, grid=grid))["counts"]
        distribution = histograms.merge_cells(grid, counts[trained], census["rows"][0, trained])
        if categorical := [name for name in columns if name in layout.categorical]:
            by_code = federation.total(Categories(asked=asked, columns=categorical))["counts"]
            distribution = distribution.with_categories(list(map(columns.index, categorical)), by_code[trained])

        useless = _useless_columns(columns, distribution, census["differences"])
        useless = {name: why for name, why in useless.items() if name not in needed}
        kept = [index for index, name in enumerate(columns) if name not in useless]
        if not kept:
            raise TooFewRowsError("No column varies over the training rows. Give more rows, or more varied ones.")
        smoothed = federation.own_result(Distribution, lambda: smooth(distribution.select(kept)))
        encoding: Encoding = (
            RankEncoding.fit(smoothed)
            if settings.encoding == "rank"
            else _standardise(federation, asked, *histograms.span(grid, counts))
            .with_categories(distribution)
            .select(kept)
        )
    return Survey(
        site_infos=infos,
        layout=layout,
        task_classes=classes,
        rows=census["rows"],
        set_aside=census["set_aside"][trained],
        classes=tuple(classes[index] for index in trained),
        features=tuple(columns[index] for index in kept),
        useless=useless,
        distribution=smoothed,
        counted=distribution.select(kept),
        encoding=federation.settled(encoding),
        origin=origin,
        span=np.array(histograms.span(grid, counts))[:, kept],
    )


def _check_rows(rows: np.ndarray, classes: Sequence[str], is_update: bool) -> None:
    for part, count in zip(PARTS, rows.sum(axis=1), strict=True):
        if count < MIN_ROWS:
            raise TooFewRowsError(
                f"The sites hold {count} {part} rows in all, and {MIN_ROWS} are needed. Give more rows."
            )
    if (rows[0] >= MIN_ROWS).sum() < 2 - is_update:
        held = ", ".join(f"{name} {count:,}" for name, count in zip(classes, rows[0], strict=True) if count)
        raise TooFewRowsError(
            f"Training needs two classes of at least {MIN_ROWS} rows, and the sites hold: {held}. "
            "Add rows of another class, or choose another --task."
        )


def _useless_columns(columns: Sequence[str], distribution: Distribution, differences: np.ndarray) -> dict[str, str]:
    useless = {}
    for index, name in enumerate(columns):
        original = int(np.argmax(differences[index] == 0))
        if distribution.bins.sizes[index] == 1:
            useless[name] = f"constant, or all but so: no split leaves {MIN_ROWS} training rows on each side"
        elif original < index:
            useless[name] = f"equal to {columns[original]} in every training row"
    return useless


def _standardise(federation: Federation, asked: np.ndarray, low: np.ndarray, high: np.ndarray) -> StandardEncoding:
    """Columns reach 1e27, so the moments are taken inside the span that the histograms showed."""
    centre, radius = (low + high) / 2, (high - low) / 2
    totals = federation.total(Moments(asked=asked, centre=centre, radius=radius))
    rows = np.maximum(totals["rows"], 1)
    mean = totals["sum"] / rows
    variance = np.maximum(totals["squares"] / rows - mean**2, 1e-18)
    return StandardEncoding(mean=centre + radius * mean, deviation=radius * np.sqrt(variance))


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
        injected=any(info.injected for info in infos),
        files=[],
        test_files=[],
        has_test_files=any(info.has_test_files for info in infos),
        left_out={},
        test_rows_in_training=None,
        dropped={name: why for name, why in (layout.identifiers | layout.artefacts).items() if name not in columns},
        notes=[],
        real_sites=True,
    )
