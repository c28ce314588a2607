"""The contract of every model, federated and pooled."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest

import fedsharc
from fedsharc.core.errors import InputError
from fedsharc.core.hardware import Hardware
from fedsharc.detection.detector import load_model
from fedsharc.detection.explanations import explain
from fedsharc.detection.predictions import open_traffic
from fedsharc.models.folder import write_bundle
from fedsharc.models.spec import MODELS
from fedsharc.reports.pages import render_run_report
from fedsharc.server.configuration import resolve_settings
from fedsharc.server.pipeline import run_pipeline
from fedsharc.shared.run_config import new_run_id
from fedsharc.simulations.assignment import assign
from fedsharc.simulations.engines.local_engine import local_federation
from fedsharc.simulations.pooled.training import library_trainer
from fedsharc.simulations.population import populate
from tests.federations import planted
from tests.tables import detect

TREES = [name for name in MODELS.names if MODELS[name].kind in ("forest", "boosting")]
CASES = [{"model": name} for name in MODELS.names] + [{"model": name, "pooled": True} for name in TREES]
CASES += [{"model": "hbb", "smote": True}, {"model": "residual", "hierarchy": False, "pooled": True, "smote": True}]
SMALL = {"network": {"rounds": 4, "warm_start_steps": 120, "refit_steps": 2}, "boosting": {"rounds": 6}}


def table(rows, seed):
    """Columns a and b each tell an attack, and so does a missing c. Ten more columns are noise."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(4, rows, p=[0.45, 0.25, 0.2, 0.1])
    frame = pd.DataFrame(planted(labels, 13, seed), columns=list("zabcdefghijkl"))
    frame["c"] = np.where(labels == 3, np.nan, frame.c)
    frame["d"] = np.where(labels == 3, "odd", rng.choice(["tcp", "udp"], rows))
    return frame.assign(label=np.array(["normal", "A", "B", "C"])[labels])


def run_of(case):
    small = SMALL.get(MODELS[case["model"]].kind, {})
    settings = resolve_settings(
        {"data": "frame", "sites": 2, "selector": "none", "top_k": 4, "device": "cpu"} | small | case
    )
    population = populate(assign(settings, table(1200, 0)), settings)
    with local_federation(population, settings) as federation:
        return *run_pipeline(federation, settings, population.origin, library_trainer(population, settings))[
            :2
        ], settings


@pytest.mark.parametrize("case", CASES, ids=lambda case: " ".join(map(str, (*case.values(), *list(case)[1:]))))
def test_it_learns_is_stored_runs_in_onnx_and_is_explained(case, tmp_path):
    summary, bundle, _ = run_of(case)
    assert summary.scores.macro_f1 > 0.9
    assert {"a", "b"} <= set(summary.models[1].features)

    write_bundle(bundle, tmp_path / "model", new_run_id())
    detector, rows = load_model(tmp_path / "model"), table(1000, 1)
    rows.loc[::7, "a"] = np.nan
    rows.to_csv(tmp_path / "rows.csv", index=False)
    (scored,) = open_traffic(detector, tmp_path / "rows.csv")
    expected = bundle.model.probabilities(scored.values, Hardware())
    np.testing.assert_allclose(scored.probabilities, expected, atol=1e-4)
    assert detect(detector, tmp_path / "rows.csv", None).scores.macro_f1 > 0.8

    session = onnxruntime.InferenceSession(tmp_path / "model" / "model.onnx")
    assert session.run(None, {"features": scored.values[:0]})[0].shape == (0, 4)

    offsets = np.array([1.0, 0, -1, 0.5])
    shifted = expected * np.exp(offsets)
    found = bundle.model.shifted(offsets).probabilities(scored.values, Hardware())
    np.testing.assert_allclose(found, shifted / shifted.sum(axis=1, keepdims=True), atol=1e-5)

    rows[rows.label == "B"].head(2).to_csv(tmp_path / "two.csv", index=False)
    (row,) = explain(detector, open_traffic(detector, tmp_path / "two.csv"), [1]).rows
    assert detector.feature_names_in_[row.shap[:, row.predicted].argmax()] == "b"


@pytest.mark.parametrize("model", ["tree", "forest", "hbb"])
def test_the_trees_are_the_same_whoever_holds_the_rows(model):
    skewed = {"sites": 5, "partition": "dirichlet", "dirichlet_alpha": 0.1}
    first, second = (run_of({"model": model, "top_k": 0} | sites)[1].model for sites in ({"sites": 1}, skewed))
    assert first.fingerprint() == second.fingerprint()


def test_a_forest_keeps_its_limits_and_its_report_has_no_curve():
    summary, bundle, settings = run_of({"model": "forest", "leaves": 5, "trees": 7, "top_k": 0})
    trees = bundle.model.trees
    assert (len(trees.roots), trees.rows.min() >= 20) == (7, True)
    assert 4 * 7 < trees.leaves <= 5 * 7
    assert "7 trees of at most 5 leaves" in render_run_report(summary, settings)


def test_an_expert_forces_features_in_and_out_and_the_report_says_so(tmp_path):
    run = fedsharc.simulate(
        table(1200, 0),
        out=tmp_path,
        model="tree",
        sites=2,
        selector="univariate",
        features=4,
        top_k=2,
        keep="l",
        strike="a",
    )
    assert [len(model.features) for model in run.summary.models] == [4, 2]
    assert all("l" in model.features and "a" not in model.features for model in run.summary.models)
    for text in ("Forced in by the user, whatever the evidence: l.", "struck by the user"):
        assert text in run.report.read_text()
    with pytest.raises(InputError, match="keep: there is no column nothing"):
        run_of({"model": "tree", "keep": "nothing"})
