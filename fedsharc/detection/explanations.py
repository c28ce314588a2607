"""`fedsharc explain`: one pass picks the rows, and then they are explained."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from fedsharc.core.deferred import pa
from fedsharc.core.errors import InputError
from fedsharc.core.parallel import map_in_order
from fedsharc.data.layouts.layout import DESTINATION, SOURCE, TIME
from fedsharc.detection.detector import Detector
from fedsharc.detection.drift import FAR, Ranges
from fedsharc.detection.findings import Findings
from fedsharc.detection.lime import fit_lime
from fedsharc.detection.scored import Scored, Traffic
from fedsharc.models.export.graph import INPUT, Scorer
from fedsharc.models.neural.architecture import Architecture
from fedsharc.models.neural.network import Network
from fedsharc.reports.explained import Explained, ExplainedRow, format_number

_MAX_ROWS = 20
_UNCHOSEN_ROWS = 3
_SAMPLE_ROWS = 480


@dataclass(frozen=True)
class _Row:
    number: int
    scored: Scored  # of this row alone
    draw: float


def explain(detector: Detector, traffic: Traffic, numbers: Collection[int] = ()) -> Explained:
    """`numbers` count from 1. Without any, a row stands for each of the commonest predictions."""
    if len(set(numbers)) > _MAX_ROWS:
        raise InputError(f"--row: a page explains at most {_MAX_ROWS} rows. For more, use .explain() in Python.")
    model, layout, findings = detector.bundle.model, detector.bundle.layout, Findings(detector)
    chosen, sample = _pick(detector, traffic, numbers, findings)
    if absent := set(numbers) - {row.number for row in chosen}:
        raise InputError(
            f"--row {min(absent)}: {traffic.title} has no such row with values. Count from 1 to {findings.rows:,}."
        )
    if not findings.predicted:
        raise InputError(f"{traffic.title}: has no row with any of the model's features. Give some.")
    per_class = max(_SAMPLE_ROWS // len(findings.predicted), 10)
    rows = [row for members in sample for row in sorted(members[:per_class], key=lambda row: row.number)]
    values = np.vstack([row.scored.values for row in rows])
    predicted = np.array([row.scored.probabilities.argmax() for row in rows])
    shap = np.concatenate(list(map_in_order(detector.shap_values, np.array_split(values, -(-len(values) // 16)))))
    shape = model.architecture if isinstance(model, Network) and isinstance(model.architecture, Architecture) else None
    return Explained(
        title=Path(traffic.title).name,
        layout=layout.name,
        features=model.features,
        descriptions=layout.descriptions,
        categorical=tuple(layout.categorical),
        classes=model.classes,
        base_values=detector.base_values,
        predicted_rows=dict(findings.predicted.most_common()),
        notes=[*traffic.notes, *findings.notes()],
        rows=[_explain_row(detector, row) for row in chosen or _typical_rows(detector, sample, findings)],
        values=values,
        predicted=predicted,
        shap=shap[np.arange(len(rows)), :, predicted],
        gate=_gate_weights(detector, values) if shape and shape.gate else None,
        features_per_position=2 ** len(shape.channels) if shape else 0,
    )


def _gate_weights(detector: Detector, values: np.ndarray) -> np.ndarray:
    """[rows, positions]. The gate is the first sigmoid in the model's graph."""
    model = onnx.load_from_string(detector.graph)
    gate = next(node.output[0] for node in model.graph.node if node.op_type == "Sigmoid")
    model.graph.output.append(onnx.ValueInfoProto(name=gate))
    return Scorer(model.SerializeToString()).session.run([gate], {INPUT: values})[0][: len(values), :, 0]


def _pick(
    detector: Detector, traffic: Traffic, numbers: Collection[int], findings: Findings
) -> tuple[list[_Row], list[list[_Row]]]:
    """The numbered rows, and for each predicted class a random sample, in random order."""
    rng, ranges = np.random.default_rng(0), Ranges.of_training(detector.bundle.profile)
    chosen, sample = [], [list[_Row]() for _ in detector.classes]
    for scored in traffic:
        first, draws = findings.rows + 1, rng.random(len(scored.values))
        findings.add(scored, ranges.are_far(scored.values))
        predicted = np.where(scored.is_empty, -1, scored.probabilities.argmax(axis=1))
        places = [number - first for number in sorted(set(numbers)) if 0 <= number - first < len(draws)]
        chosen += [_Row(first + place, _alone(scored, place), 0) for place in places if predicted[place] >= 0]
        for label, members in enumerate(sample):
            bar = members[-1].draw if len(members) == _SAMPLE_ROWS else 1
            own = np.flatnonzero((predicted == label) & (draws < bar))
            members += [
                _Row(first + row, _alone(scored, row), draws[row])
                for row in own[np.argsort(draws[own])][:_SAMPLE_ROWS].tolist()
            ]
            members[:] = sorted(members, key=lambda row: row.draw)[:_SAMPLE_ROWS]
    return chosen, sample


def _alone(scored: Scored, row: int) -> Scored:
    """A copy, so that the batch can be freed."""
    place = pa.array([row])
    labels = None if scored.labels is None else scored.labels.take(place)
    return Scored(
        scored.detector, lambda: scored.rows.take(place), scored.values[[row]], scored.probabilities[[row]], labels
    )


def _typical_rows(detector: Detector, sample: list[list[_Row]], findings: Findings) -> list[_Row]:
    """Those of median confidence, attacks first."""
    names = sorted(dict(findings.predicted.most_common()), key=lambda name: name == detector.bundle.layout.benign)
    by_confidence = [
        sorted(sample[detector.bundle.model.classes.index(name)], key=lambda row: row.scored.probabilities.max())
        for name in names[:_UNCHOSEN_ROWS]
    ]
    return [members[len(members) // 2] for members in by_confidence]


def _explain_row(detector: Detector, row: _Row) -> ExplainedRow:
    scored, features, profile = row.scored, detector.bundle.model.features, detector.bundle.profile
    values, label = scored.values[0], scored.probabilities.argmax()
    is_category = np.isin(features, list(detector.bundle.layout.categorical))
    context = {name: scored.column(name) for name in (TIME, SOURCE, DESTINATION, "judged_on")} | {
        "label": scored.labels
    }
    excess = Ranges.of_training(profile).excess(scored.values)[0]
    return ExplainedRow(
        number=row.number,
        context={name: _text(column) for name, column in context.items() if column is not None},
        cells=[
            _text(scored.column(name)) if is_text else "missing" if np.isnan(value) else format_number(value)
            for name, value, is_text in zip(features, values, is_category, strict=True)
        ],
        probabilities=scored.probabilities[0],
        shap=detector.shap_values(scored.values)[0],
        lime=fit_lime(lambda rows: detector.probabilities(rows)[:, label], values, profile.quantiles, is_category),
        far=[name for name, beyond in zip(features, excess, strict=True) if beyond > math.log(FAR)],
    )


def _text(column: pa.Array | None) -> str:
    return "missing" if column is None or not column[0].is_valid else str(column[0].as_py())
